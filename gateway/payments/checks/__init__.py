"""The payment checks of `audit`. `stored.py` reads the tables, and the other modules are pure."""
