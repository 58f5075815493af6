-- A merchant's whole balance, each time that the poster has added to what is available. The dispatcher reads these.
CREATE TABLE balance_increases (
    -- Real microseconds, so that restored books give no position that a reader has already passed.
    position bigint PRIMARY KEY,
    at_ms bigint NOT NULL,
    merchant text COLLATE "C" NOT NULL,
    funds json NOT NULL  -- [currency, available, pending] for each currency
);
GRANT SELECT, INSERT ON balance_increases TO :runtime;
GRANT SELECT ON balance_increases TO :reader;
