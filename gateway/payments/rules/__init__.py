"""What each request and each word from a provider does to a payment: pure functions over its lifecycle."""
