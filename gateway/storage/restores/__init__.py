"""Detects that a store has been restored from an earlier copy, and keeps it closed until two operators reopen it.

A store's life is a series of *runs*. A new one begins whenever its server restarts or its data is copied. Each run has
a *watermark*: a time that only rises, and is written by an ordinary commit. So a copy that has a watermark also has
everything that was committed before it.

Every other store, Redis and a local file are *witnesses*. A witness remembers the highest watermark that it has seen
for each run, so it can be updated in any order and any number of times. However a copy was made, its last run's
watermark stays where the copy caught it. If any witness has seen a higher one, or knows a run that the copy lacks, the
copy has lost data.

No connection survives a restore. So a role checks a store each time that it connects, and asks the witnesses once for
each new run.
"""
