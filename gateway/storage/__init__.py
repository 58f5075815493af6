"""Connections to the PostgreSQL stores and to Redis, and the migrations that shape the stores."""
