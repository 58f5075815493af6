"""Merchants, their terms, the shard that each lives on, and their API keys."""
