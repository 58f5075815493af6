"""The daily close, the proof of the books against the bank, and the timetable on which payouts follow them.

`proving.proof` is what the payouts' gate asks, by the rules in `position`. `closes.close` closes the finished days and
stores their proof. `restores` keeps restored books unproved, until a `resumption`.
`job` does what `timetable` says is due.
"""
