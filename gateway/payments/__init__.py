"""The payments plane: authorizations, captures, voids, refunds and chargebacks, and resolving unknown outcomes.

Start with `lifecycle.py` for the theory, and `authorizations.py` for the buyer's path. The decisions are pure functions
in `rules/`. `engine.py` applies them to the shards in `store/`, and calls providers through `cde.py`.
"""
