"""The one way for people to change the ledger: entries that one operator proposed, another approved, and a key signed.

`actions` has the kinds, `proposing` makes a proposal of each, `sweeping` works out what a sweep may take, and
`history` lists what was done, with `cash_moves` for those who deal with the bank. `dismissing` sets aside
a parked record that can never be posted.
"""
