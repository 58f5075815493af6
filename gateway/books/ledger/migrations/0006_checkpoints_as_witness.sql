-- Whoever looks for a restored shard compares its log with the poster's checkpoint.
GRANT SELECT ON log_positions TO :reader;
-- The api and the dispatcher are witnesses of the books too. These can close the books, and never open them.
GRANT EXECUTE ON FUNCTION check_runs, close_store, raise_watermark, exchange_watermarks TO :reader;
