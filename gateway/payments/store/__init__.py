"""The payment shards: how records become rows, how they are committed, and how they are read back."""
