"""Resegmentation. `model` is the pure library; the other modules store it and serve it."""
