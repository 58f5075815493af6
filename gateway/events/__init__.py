"""The event log, which records every change and is the only coupling between the planes.

- What it holds: `records` and `objects` for a shard's log, `books_records` and `approvals` for the books' own log.
  `compression` is how a shard stores a record.
- How it is read: `log` (start there), then `consumer`, `checkpoints` and `parked_objects`. `log_source` chooses
  between reading the shard directly and reading through `kafka/`.
- What two planes must agree on: `fees`, `key_digests`, `settlement_evidence` and `statement_line`.
"""
