-- The files in a provider's place that have been dealt with, as they were then, and the days fetched from its API.
CREATE TABLE settlement_arrivals (
    provider text COLLATE "C" NOT NULL,
    source text COLLATE "C" NOT NULL CHECK (source IN ('place', 'api')),
    name bytea NOT NULL,  -- a file's name need not be text
    size bigint NOT NULL,
    modified_ms bigint NOT NULL,
    problem text,  -- why it was refused
    PRIMARY KEY (provider, source, name)
);
GRANT SELECT, INSERT, UPDATE, DELETE ON settlement_arrivals TO :runtime;
