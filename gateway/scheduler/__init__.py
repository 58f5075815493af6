"""The scheduler role, which runs every package's periodic jobs."""
