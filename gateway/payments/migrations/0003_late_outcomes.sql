-- A key's lifetime starts again when its request's operation ends late, so `created_ms` is then the time of that end.
CREATE TYPE late_outcomes_row AS (request text, created_ms bigint, ended_ms bigint);
GRANT UPDATE (created_ms) ON idempotency_keys TO :runtime;
