"""`tillgate demo`: plays a week at a small gateway on a temporary stack, and narrates it with the real figures."""
