"""Resolves open operations: from callbacks, inquiries, the buyer's return, settlement lines and expiry."""
