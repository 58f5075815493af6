"""What each request, provider result and timer does to a payment. These are pure functions over `lifecycle.py`."""
