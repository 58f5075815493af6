"""Chooses the provider for each attempt, and keeps all that is needed to make the same choice again."""
