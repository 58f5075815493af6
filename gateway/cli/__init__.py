"""The `tillgate` command."""
