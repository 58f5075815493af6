"""The webhooks plane: turns the log into events, and delivers them to merchants' endpoints."""
