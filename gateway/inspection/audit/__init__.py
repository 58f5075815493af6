"""`tillgate audit`: checks every invariant across the stores."""
