-- A sealed value begins with the name of its key, and opens only for the row that it was written to.

CREATE TABLE cards (
    token text COLLATE "C" PRIMARY KEY,
    sealed bytea NOT NULL,  -- the number and the expiry date
    code_until_ms bigint NOT NULL  -- until when Redis may hold a security code; 0 if none was given
);

CREATE TABLE provider_credentials (
    provider text PRIMARY KEY,
    sealed bytea NOT NULL,
    set_at timestamptz NOT NULL DEFAULT now()
);

-- The latest seals new values. It is complete once the older values have been sealed again under it.
CREATE TABLE key_generations (
    generation integer PRIMARY KEY,
    began_at timestamptz NOT NULL DEFAULT now(),
    is_complete boolean NOT NULL DEFAULT false
);
INSERT INTO key_generations (generation, is_complete) VALUES (1, true);

GRANT SELECT, INSERT, UPDATE (sealed), DELETE ON cards TO :runtime;
GRANT SELECT, INSERT, UPDATE (is_complete) ON key_generations TO :runtime;
GRANT SELECT, INSERT, UPDATE ON provider_credentials TO :runtime;
