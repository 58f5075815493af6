"""The event log: the records that every change leaves, and the only coupling between the planes."""
