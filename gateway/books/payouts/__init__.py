"""Payouts: each merchant's whole available balance goes to its approved bank account, once the books are proved.

A payout passes through these modules. Start reading at `run.run_payouts`.

1. `run` checks the proof, and orders a payout of each balance that `schedule` says is due.
2. `orders` runs in the poster, which creates each payout and debits the merchant in one transaction.
3. `settlement_accounts` finds the payee, and `screening` holds the payout if the payee is on a sanctions list.
4. `sending` writes a pain.001 instruction file and delivers it to the bank.
5. `bank_status` applies the bank's debits, rejections and returns, by the rules in `lifecycle`.
"""
