"""Sanctions screening, and the holds that it puts on payouts.

`ofac` reads OFAC's files, `lists` stores them, and `names` matches a payee's name against them. `holds` decides whether
a payout is held, and `review_queue` is where operators release or cancel it.
"""
