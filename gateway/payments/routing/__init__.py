"""Routing: chooses the provider for each attempt, and stores the inputs so that the choice can be replayed."""
