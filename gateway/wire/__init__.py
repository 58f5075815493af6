"""Stripe's wire format: the parameters of requests, and the objects in answers and events."""
