-- The primary key is also the lock on every change: of two writers that start from one version, one fails here.
-- Readers rely on positions being drawn one at a time, which is the identity's default (CACHE 1).
CREATE TABLE log (
    position bigint GENERATED ALWAYS AS IDENTITY,
    seq integer NOT NULL CHECK (seq >= 1),
    object_id text COLLATE "C" NOT NULL,
    record json NOT NULL,
    PRIMARY KEY (object_id, seq)
);
CREATE INDEX log_position ON log (position);
GRANT SELECT, INSERT ON log TO :runtime;
