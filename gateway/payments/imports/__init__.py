"""Customers and cards that `cards import` brought from another processor, and the ids that they had there."""
