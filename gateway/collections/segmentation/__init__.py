"""Resegmentation: allocates each account to a segment and a queue, from the host's updates.

`model` is the pure library. The other modules store it and serve it: an update goes through `routes`, `ingestion` and
`writer`, and is read back by `queues` and `history`.
"""
