"""Finds a store that has gone back, and keeps it closed until two operators reopen it.

A store's life is a series of *runs*. A new one begins whenever its server restarts or its data is copied, and each has
a *watermark*: a time that only rises, and is written by an ordinary commit. A copy that has a watermark therefore has
everything that was committed before it.

Every other store, Redis and a local file are *witnesses*. They keep the highest watermark that they have heard of for
each run, so they can be told in any order, any number of times. However a copy was made, its last run stays where the
copy caught it. If any witness has seen that run get further, or knows a run that the copy lacks, the copy is behind.

No connection outlives a restore. So a role looks each time that it connects, and asks the witnesses once for each run.
"""
