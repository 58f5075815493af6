"""Read models of the ledger: merchants' balances and statement lines. They can be dropped and rebuilt at any time.

- The poster updates them in SQL, in the transaction that posts (`balances`). `balances` and `statements` read them.
- `derivation` computes the same rows independently, in Python. `rebuild` builds a new version from it and swaps it in.
- `comparison` builds one only to compare it with the live version, which `jobs` does weekly. `checks` is for `audit`.
- `csv_export` writes a merchant's statement, and `beancount_export` the whole ledger.
"""
