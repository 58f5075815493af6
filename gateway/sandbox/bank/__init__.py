"""The simulated bank. It knows nothing of the ledger: only what is paid in, and the instructions that it is sent.

Its state is a file that the sandbox role and the commands share. A simulated provider pays it with `store.pay_in`.
"""
