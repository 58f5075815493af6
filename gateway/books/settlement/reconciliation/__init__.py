"""Stage 3: reconciles each settlement line with the gateway's own operations."""
