"""Stage 2: reads a provider's file, archives it, and imports its batches."""
