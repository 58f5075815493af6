"""The daily close, and the reconciliation of the books with the bank that is called the proof.

`daily_close` closes the finished days and stores their proof. `bank_reconciliation` reads the figures for a proof, and
`cash_position` evaluates them. No payout runs unless the books are proved. `schedule` says when the scheduler closes
and pays out, and `jobs` does so.
"""
