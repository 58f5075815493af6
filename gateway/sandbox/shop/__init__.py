"""A demo shop, which knows Tillgate only as a merchant does: by its public API and its browser script."""
