"""The books: the double-entry ledger, and everything that is derived from it or reconciled against it."""
