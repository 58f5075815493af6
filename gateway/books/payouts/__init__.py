"""Payouts: a merchant's whole available balance, from proved books to its approved bank account.

`run.run_payouts` is the place to start reading. It gates on the proof, has the poster create each payout (`orders`),
and calls `sender`, which verifies the account (`accounts`), screens the payee (`screening`, `holds`) and hands a
pain.001 file to the bank (`outbox`). The bank's answers come back through `news`. `lifecycle` has the rules.
"""
