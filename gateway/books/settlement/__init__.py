"""Settlement: reconciles providers' files with the gateway's own records, and releases money once the bank has it.

A settlement line, whether a payment, a refund, a chargeback, a reversal or a fee, goes through four stages:

1. `sources/` collects its file from a folder, an SFTP server or the provider's API. `settlement import` skips this.
2. `imports/importer.py` parses the file with the provider's reader in `adapters/`, and works out which lines are new
   and which a restatement has removed.
3. `reconciliation/matcher.py` matches the line by `rules.py`, and posts it as settled or opens a break.
4. `funding/deposits.py` matches its batch with the bank's deposit, and `balance_release.py` then makes the merchant's
   money available.

No stage writes ledger entries. Each appends records to the books' log, which the poster posts. `lock.py` lets one
process work at a time, and `jobs.py` has what the scheduler runs. The bank's statements are in `books/bank/`.
"""
