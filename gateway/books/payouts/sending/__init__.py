"""Sends payouts and sweeps to the bank, each exactly once.

`sender` decides what may leave, `pain001` writes the instruction file, and `outbox` delivers it by way of the `staging`
folder. `recall` fails the transfers of a file that the bank will never act on.
"""
