"""Proposals whose effect is in the books: signed in the control store, then carried out here exactly once."""
