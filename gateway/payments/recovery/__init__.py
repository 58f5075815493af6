"""Rebuilds the payments that a restored shard has lost, from what other stores still hold about them.

What one store holds about one operation or dispute is a *trace*. A payment's traces are merged, and the payment is
taken through the ordinary lifecycle, one record at a time, until it agrees with them. So the log's readers need no
special case for recovery, and a second run finds nothing to do. What cannot be rebuilt is stored as a *lost item*.
"""
