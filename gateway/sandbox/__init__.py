"""The sandbox: simulated providers, a simulated bank and lender's host, and a demo shop. `service.py` serves them."""
