"""Stripe's dialect: the parameters that requests bring and the objects that answers and events show."""
