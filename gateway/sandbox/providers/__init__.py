"""Four simulated providers, which keep their own record of all that they were asked."""
