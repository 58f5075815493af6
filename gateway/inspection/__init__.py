"""`audit` and `explain`: read-only views across the stores, composed from what each plane knows of itself."""
