"""Chooses the provider for each attempt."""
