"""Copies each change that a restore must not undo, such as a key's revocation, to places outside its own store.

A trigger records the change in the same commit, so making it never waits for another store. It is copied afterwards:
the control store's to every shard, a shard's to the control store, and each to a local file in case the stores share a
disk. The copies are read only after a restore has been detected.

The books use `gateway.books.recovery.receipt_store` instead. A payment file must be on record before it is sent, which
copying afterwards cannot promise.
"""
