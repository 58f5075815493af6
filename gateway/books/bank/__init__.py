"""Imports the bank's statements and payment status reports, and reconciles each statement line with the books.

1. `inbox.py` collects a file from the bank's folder, or an operator gives it to `bank import`.
2. `importer.py` archives it, and parses it with one of the readers in `formats/`.
3. `statement_import.py` imports its statements in order. `statement_sequence.py` finds gaps, overlaps and repeats.
4. `line_matching.py` posts each new line as a deposit, payout, return, charge, top-up or sweep, or opens a break.

A status report goes to `rejections.py` instead. The daily comparison of balances is `closing/bank_reconciliation.py`.
"""
