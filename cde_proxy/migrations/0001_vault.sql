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

GRANT SELECT, INSERT, DELETE ON cards TO :runtime;
GRANT SELECT, INSERT, UPDATE ON provider_credentials TO :runtime;
