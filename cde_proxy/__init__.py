"""The cardholder data environment (CDE): all the code that can see a card number."""
