"""Stage 4: matches batches with the bank's deposits, and releases merchants' money."""
