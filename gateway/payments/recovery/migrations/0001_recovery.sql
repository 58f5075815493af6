-- No role writes to a closed shard, so the log's records between these positions are what a recovery brought back.
CREATE TABLE recoveries (
    number integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    losses text[] NOT NULL,
    after_position bigint NOT NULL,
    through_position bigint  -- null until a run has finished
);

-- What another store remembers, and a recovery could not bring back.
CREATE TABLE lost_items (
    id text COLLATE "C" PRIMARY KEY,  -- ours, or failing that the provider's
    kind text NOT NULL,
    cause text NOT NULL,
    at_ms bigint NOT NULL,
    moves_money boolean NOT NULL,
    merchant text,
    intent text COLLATE "C",
    provider text,
    amount bigint,
    currency text,
    recovery integer NOT NULL REFERENCES recoveries,  -- the last that met it
    dismissal json,  -- the signed approval
    blocks boolean NOT NULL GENERATED ALWAYS AS (moves_money AND dismissal IS NULL) STORED
);
CREATE INDEX lost_items_time ON lost_items (at_ms) WHERE blocks;
CREATE INDEX lost_items_intent ON lost_items (intent, amount) WHERE moves_money;

GRANT SELECT, INSERT, UPDATE (losses, through_position) ON recoveries TO :runtime;
GRANT SELECT, INSERT, UPDATE (recovery, dismissal), DELETE ON lost_items TO :runtime;
