"""Read-only views across the stores: `audit`, `explain`, and the console's search and figures."""
