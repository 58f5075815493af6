"""One package per provider. An adapter builds requests and reads replies; it sends nothing and stores nothing.

`interface.py` is what an adapter implements, in the terms of `vocabulary.py`. Each provider's `settlement.py` reads its
settlement files for reconciliation, as the lines of `adapters/settlement.py`.
"""
