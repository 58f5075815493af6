"""Brings back into a restored shard what other stores remember of its lost payments.

Each store's memory of an operation or a dispute is a *trace*. A payment's traces are merged, and the payment is then
taken through the ordinary lifecycle, one record at a time, until it agrees with them. So the log's readers need know
nothing of recovery, and a second run finds nothing left to do. What does not fit is kept as a *lost item*.
"""
