DROP TYPE log_row;
CREATE TYPE log_row AS (object_id text, seq integer, packed bytea, collections boolean);
