-- Objects whose records a reader has put aside, from `position` on, until it can read them. The poster has its own table.
CREATE TABLE parked_objects (
    reader text COLLATE "C" NOT NULL,
    log text COLLATE "C" NOT NULL,
    object_id text COLLATE "C" NOT NULL,
    position bigint NOT NULL,
    cause text NOT NULL,
    PRIMARY KEY (reader, log, object_id)
);
GRANT SELECT, INSERT, DELETE ON parked_objects TO :runtime;
