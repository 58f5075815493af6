"""Recovers a store that has been restored from a backup, and reopens it under dual control.

`procedure` has the steps that all stores share. Each kind of store has its own in `books`, `shard`, `control`,
`collections` or, for the vault, `cards`.
"""
