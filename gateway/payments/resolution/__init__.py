"""Closes what is pending: callbacks, inquiries, the buyer's return, settlement lines and expiry."""
