"""Collections: which queue an account is in, and whether its holder may be chased."""
