"""Stage 3: the ledger's one writer."""
