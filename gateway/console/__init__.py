"""The operators' console: pages rendered on the server. It holds no rules, and calls what the commands call."""
