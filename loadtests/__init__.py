"""Load tests. Each starts its own `tillgate dev`, reaches only loopback, and stops everything itself."""
