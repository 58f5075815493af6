-- After a restore, an object that was made by `made_by_ms` counts its next event from `seq`.
CREATE TABLE seq_floors (seq integer PRIMARY KEY, made_by_ms bigint NOT NULL);
GRANT SELECT, INSERT ON seq_floors TO :runtime;
