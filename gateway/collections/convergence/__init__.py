"""Convergence: what is known of each payment attempt, since when, and whether that is enough to act.

`knowledge`, `permission`, `invariants` and `delay` are the model. They are pure and need no server.
The other modules store it, feed it from Tillgate's log, and serve it.
"""
