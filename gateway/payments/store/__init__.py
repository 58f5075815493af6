"""The payment shards: committing records with their index rows, and reading objects back."""
