-- Each object is whole in `body`. The other columns repeat what an index or a constraint needs.

CREATE TABLE intents (
    amount bigint NOT NULL CHECK (amount >= 0),
    amount_received bigint NOT NULL CHECK (amount_received BETWEEN 0 AND amount),
    pending_since_ms bigint,
    inquire_at_ms bigint,  -- when the poller next asks; it moves this on as it claims the row
    expire_at_ms bigint,   -- likewise for the scheduler
    merchant text COLLATE "C" NOT NULL,
    id text COLLATE "C" NOT NULL,
    status text NOT NULL,
    customer text COLLATE "C",
    order_key text COLLATE "C",  -- the merchant and its order reference
    body json NOT NULL,
    PRIMARY KEY (merchant, id)
);
CREATE UNIQUE INDEX intents_one_per_order ON intents (order_key)
    WHERE order_key IS NOT NULL AND status IN ('processing', 'requires_action', 'requires_capture', 'succeeded');
CREATE INDEX intents_order ON intents (order_key, id) WHERE order_key IS NOT NULL;
CREATE INDEX intents_customer ON intents (customer, id) WHERE customer IS NOT NULL;
CREATE INDEX intents_inquiry ON intents (inquire_at_ms) WHERE inquire_at_ms IS NOT NULL;
CREATE INDEX intents_expiry ON intents (expire_at_ms) WHERE expire_at_ms IS NOT NULL;

-- An approval changes no indexed column, so with room on the page it touches no index.
CREATE TABLE operations (
    amount bigint NOT NULL CHECK (amount >= 0),
    captured bigint NOT NULL CHECK (captured BETWEEN 0 AND amount),
    live_attempt boolean CHECK (live_attempt),  -- true for an attempt that has not failed, else null
    id text COLLATE "C" PRIMARY KEY,
    merchant text COLLATE "C" NOT NULL,
    intent text COLLATE "C" NOT NULL,
    kind text NOT NULL,
    state text NOT NULL,
    attempt text COLLATE "C",
    customer text COLLATE "C",
    prepared text COLLATE "C",  -- the provider and its handle
    body json NOT NULL,
    CHECK ((live_attempt IS NOT NULL) = (kind = 'authorize' AND state <> 'failed'))
) WITH (fillfactor = 70);
CREATE UNIQUE INDEX operations_one_live_attempt ON operations (intent, live_attempt);
CREATE INDEX operations_merchant ON operations (merchant, id);
CREATE INDEX operations_customer ON operations (customer, id) WHERE customer IS NOT NULL;
CREATE INDEX operations_prepared ON operations (prepared) WHERE prepared IS NOT NULL;

CREATE FUNCTION check_refund_sum() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    available bigint;
BEGIN
    -- The lock makes refunds of one attempt take turns, and the next statement then sees all that came before.
    -- The concatenation keeps the planner on the index of intents.
    SELECT captured INTO available FROM operations WHERE intent = NEW.intent AND id || '' = NEW.attempt FOR UPDATE;
    IF coalesce(available, 0) < (SELECT sum(amount) FROM operations
                                 WHERE intent = NEW.intent AND kind = 'refund' AND state <> 'failed') THEN
        RAISE check_violation USING MESSAGE = 'refunds exceed the captured amount', CONSTRAINT = 'refund_sum';
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER refund_sum AFTER INSERT OR UPDATE ON operations
    FOR EACH ROW WHEN (NEW.kind = 'refund' AND NEW.state <> 'failed') EXECUTE FUNCTION check_refund_sum();

CREATE TABLE disputes (
    id text COLLATE "C" PRIMARY KEY,
    merchant text COLLATE "C" NOT NULL,
    intent text COLLATE "C" NOT NULL,
    body json NOT NULL
);
CREATE INDEX disputes_merchant ON disputes (merchant, id);
CREATE INDEX disputes_intent ON disputes (intent);

CREATE TABLE customers (
    id text COLLATE "C" PRIMARY KEY,
    merchant text COLLATE "C",   -- null once deleted, which takes it out of the lists
    email_key text COLLATE "C",  -- the merchant and the address
    body json NOT NULL
);
CREATE INDEX customers_merchant ON customers (merchant, id) WHERE merchant IS NOT NULL;
CREATE INDEX customers_email ON customers (email_key, id) WHERE email_key IS NOT NULL;

CREATE TABLE payment_methods (
    id text COLLATE "C" PRIMARY KEY,
    merchant text COLLATE "C" NOT NULL,
    customer text COLLATE "C",
    body json NOT NULL
);
CREATE INDEX payment_methods_customer ON payment_methods (customer, id) WHERE customer IS NOT NULL;

-- A key's answer is not stored: it is the last version that `request` wrote to the log of `object_id`.
CREATE TABLE idempotency_keys (
    created_ms bigint NOT NULL,
    digest bytea PRIMARY KEY,
    fingerprint bytea NOT NULL,
    object_id text NOT NULL,
    request text NOT NULL,
    seq integer NOT NULL DEFAULT 1  -- of the request's first record
);
CREATE INDEX idempotency_keys_age ON idempotency_keys (created_ms);

CREATE TABLE callback_events (
    event_key text COLLATE "C" PRIMARY KEY,  -- the provider and its id for the event
    intent text NOT NULL
);

-- A commit sends each table's rows as one array of these, which costs less than an array for each column. They are not
-- the tables' own types, so that adding a column does not break the processes that are still running.
CREATE TYPE log_row AS (object_id text, seq integer, record json);
CREATE TYPE idempotency_keys_row AS (
    digest bytea, fingerprint bytea, object_id text, request text, created_ms bigint, seq integer
);
CREATE TYPE callback_events_row AS (event_key text, intent text);
CREATE TYPE intents_row AS (
    merchant text, id text, status text, amount bigint, amount_received bigint, customer text, order_key text,
    pending_since_ms bigint, inquire_at_ms bigint, expire_at_ms bigint, body json
);
CREATE TYPE operations_row AS (
    id text, merchant text, intent text, kind text, state text, amount bigint, captured bigint, live_attempt boolean,
    attempt text, customer text, prepared text, body json
);
CREATE TYPE disputes_row AS (id text, merchant text, intent text, body json);
CREATE TYPE customers_row AS (id text, merchant text, email_key text, body json);
CREATE TYPE payment_methods_row AS (id text, merchant text, customer text, body json);

GRANT SELECT, INSERT, UPDATE ON intents, operations, disputes, customers, payment_methods TO :runtime;
GRANT SELECT, INSERT, DELETE ON idempotency_keys TO :runtime;
GRANT SELECT, INSERT ON callback_events TO :runtime;
