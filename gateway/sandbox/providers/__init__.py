"""Four simulated providers, which keep their own journal of every request.

A request comes in at `provider_routes.py`. `simulator.py` decides it by `rules.py`, commits it to `store.py`, and
queues its callbacks. Tests steer it through `control_routes.py`, and `settlement.py` writes the settlement files.
"""
