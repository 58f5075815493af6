"""`tillgate collections`."""
