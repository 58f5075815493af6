"""The double-entry ledger. The folders are the stages through which a log record passes, in order:

1. `input/`    The record is committed to a shard's log or to the books' own, and is read after the poster's checkpoint.
2. `rules/`    It becomes money facts, and a posting rule turns each fact into one balanced transaction.
3. `poster/`   The ledger's only writer commits the transactions with its new checkpoint, or else parks the record.
4. `queries/`  Everybody else reads back the journal, the transactions and the balances.

The stages share `transaction`, `event_ids` and `chart_of_accounts`. `periods` closes and archives days, and `checks`
has the invariants that `audit` verifies. Start reading at the docstring of `poster/`.
"""
