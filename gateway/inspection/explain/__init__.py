"""`tillgate explain`: the whole history of one payment."""
