"""Stage 4: reads back what was posted."""
