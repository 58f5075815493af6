"""Manual corrections, which are the only way for people to change the ledger. Each needs two operators and a signature.

`parsing` reads what an operator types, `proposals` turns it into exact entries, and `actions` checks and executes
them. `fee_sweeps` limits what a sweep may take, `history` lists what was executed, and `checks` audits it.
`dismissal` is the related proposal to give up on a parked record.
"""
