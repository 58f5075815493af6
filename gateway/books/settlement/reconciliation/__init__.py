"""Stage 3: reconciles each settlement line with the gateway's own payments, refunds and disputes.

`matcher.py` looks a line's references up in `operation_index.py`, decides by `rules.py`, and records the result. The
rules for chargebacks and reversals are there too. `evidence.py` reports to the api what the files prove about open
payments. `unsettled.py` finds what no file has mentioned, and `mismatch_acceptance.py` accepts a wrong amount.
"""
