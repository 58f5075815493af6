"""The books: the double-entry ledger, and all that is derived from it or settled against it."""
