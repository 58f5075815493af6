-- Whoever looks for a restored shard compares its log with the poster's checkpoint.
GRANT SELECT ON log_positions TO :reader;
