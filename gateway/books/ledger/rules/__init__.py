"""Stage 2: turns a record into balanced transactions.

`facts` says what money moved, `rulebook` says between which accounts, and `post` joins the two. A manual correction
lists its own entries, which `corrections` validates. Only `versions`, which stores the rulebooks, does any I/O.
"""
