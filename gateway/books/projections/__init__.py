"""Merchants' balances and statement lines. They hold nothing that the ledger does not, and can be thrown away.

- `balances.keep_up` is the poster's hook, and `balances` and `statements` read what it keeps.
- `increases` is a second hook. It keeps a copy of each balance that has risen, for the dispatcher to announce.
- `rebuilding` makes a new version by other code (`derivation`, which is pure) and swaps it in.
- `comparing` makes one too, only to compare it with the live one. `weekly` has the scheduler do that.
- `csv_export` and `beancount_export` write a statement and the whole ledger as files.
"""
