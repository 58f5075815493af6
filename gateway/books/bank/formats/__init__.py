"""Readers of the bank's files: camt.053 and MT940 statements, and pain.002 status reports."""
