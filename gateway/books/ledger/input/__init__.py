"""Stage 1: the logs that feed the ledger, and the poster's checkpoint in each."""
