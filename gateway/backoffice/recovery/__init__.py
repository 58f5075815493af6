"""What operators do with a store that has been restored: recover it, and reopen it."""
