"""The webhooks plane: turns the log into events, and delivers them to merchants' endpoints.

`recorder.py` reads the log, derives events with `event_rules.py`, and queues their deliveries with `event_store.py`.
`sender.py` works through those queues. `service.py` runs both as the dispatcher role.
"""
