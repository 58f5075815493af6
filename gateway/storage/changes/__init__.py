"""Keeps a copy, outside its own store, of each change that a restore must not undo, such as a key's revocation.

A trigger records the change in its own commit, so making it never waits for another store. It is then copied: the
control store's to every shard, a shard's to the control store, and each to a file, for when the stores share a disk.
"""
