"""Stage 1: reads the shards' logs and the books' own, from the poster's checkpoints."""
