-- Every genuine callback as it came, card numbers masked. Processes can change only how far its handling has got.
CREATE TABLE callbacks (
    hash text COLLATE "C" NOT NULL,  -- SHA-256 of the body
    provider text NOT NULL,
    event_id text,  -- where the provider sends it in a header
    body bytea NOT NULL,
    received_ms bigint NOT NULL,
    state text NOT NULL DEFAULT 'received' CHECK (state IN ('received', 'applied', 'unmatched', 'unreadable')),
    retry_at_ms bigint,
    PRIMARY KEY (hash, provider)
);
CREATE INDEX callbacks_retry ON callbacks (retry_at_ms) WHERE retry_at_ms IS NOT NULL;
CREATE INDEX callbacks_received ON callbacks (received_ms, hash, provider);

CREATE TABLE callback_nonces (
    nonce_key text COLLATE "C" PRIMARY KEY,
    seen_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX callback_nonces_age ON callback_nonces (seen_at);

GRANT SELECT, INSERT, UPDATE (state, retry_at_ms) ON callbacks TO :runtime;
GRANT SELECT, INSERT, DELETE ON callback_nonces TO :runtime;
