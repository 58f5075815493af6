-- One row. Whoever adds events moves it on from the version that they read, so events commit in the order of their ids.
CREATE TABLE event_stream (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    version bigint NOT NULL DEFAULT 0,
    last_us bigint NOT NULL DEFAULT 0,    -- the time in the newest event's id
    positions json NOT NULL DEFAULT '{}'  -- how far each log has been read
);
INSERT INTO event_stream DEFAULT VALUES;

-- An event is rendered from the log record (owner, owner_seq). `extra` holds only what that record lacks.
CREATE TABLE events (
    seq integer NOT NULL CHECK (seq >= 1),
    owner_seq integer NOT NULL,
    endpoints smallint NOT NULL,
    id text COLLATE "C" PRIMARY KEY,
    merchant text COLLATE "C" NOT NULL,
    type text COLLATE "C" NOT NULL,
    object_id text COLLATE "C" NOT NULL,
    owner text COLLATE "C" NOT NULL,
    extra json,
    CONSTRAINT events_once UNIQUE (object_id, seq)
);
-- The condition is always true. It keeps the planner from walking this index for a look-up by id.
CREATE INDEX events_listed ON events (merchant, type, id) WHERE seq > 0;

-- No secret is here: one is derived from a key, the endpoint's id and a generation.
CREATE TABLE webhook_endpoints (
    well_ms bigint NOT NULL,  -- its last success, or when it was last enabled or given a URL
    id text COLLATE "C" PRIMARY KEY,
    merchant text COLLATE "C",  -- null once deleted, which takes it out of the lists
    body json NOT NULL
) WITH (fillfactor = 70);
CREATE INDEX webhook_endpoints_merchant ON webhook_endpoints (merchant, id) WHERE merchant IS NOT NULL;

-- What each request made of an endpoint, which is also the answer to a repeat of it.
CREATE TABLE webhook_endpoint_versions (
    id text COLLATE "C" NOT NULL,
    request text COLLATE "C" NOT NULL,
    body json NOT NULL,
    PRIMARY KEY (id, request)
);

-- Each endpoint's queue. A row leaves only in the commit that keeps its last attempt, or with its endpoint.
CREATE TABLE deliveries (
    id bigint GENERATED ALWAYS AS IDENTITY,
    due_ms bigint NOT NULL,
    first_tried_ms bigint,
    tries integer NOT NULL DEFAULT 0,
    resent boolean NOT NULL DEFAULT false,
    endpoint text COLLATE "C" NOT NULL,
    event text COLLATE "C" NOT NULL,
    PRIMARY KEY (endpoint, due_ms, id)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000);

CREATE FUNCTION announce_deliveries() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('delivery_queued', endpoint) FROM (SELECT DISTINCT endpoint FROM queued) AS woken;
    RETURN NULL;
END $$;
CREATE TRIGGER announce AFTER INSERT ON deliveries REFERENCING NEW TABLE AS queued
    FOR EACH STATEMENT EXECUTE FUNCTION announce_deliveries();

CREATE FUNCTION announce_endpoint() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('endpoint_changed', NEW.id);
    RETURN NULL;
END $$;
CREATE TRIGGER announce AFTER UPDATE OF body ON webhook_endpoints FOR EACH ROW EXECUTE FUNCTION announce_endpoint();

CREATE TABLE delivery_attempts (
    id text COLLATE "C" NOT NULL,
    merchant text COLLATE "C" NOT NULL,
    endpoint text COLLATE "C" NOT NULL,
    event text COLLATE "C" NOT NULL,
    body json NOT NULL,
    PRIMARY KEY (merchant, id)
);
CREATE INDEX delivery_attempts_endpoint ON delivery_attempts (endpoint, id);
CREATE INDEX delivery_attempts_event ON delivery_attempts (event, id);

GRANT SELECT, UPDATE ON event_stream TO :runtime;
GRANT SELECT, INSERT ON events, webhook_endpoint_versions, delivery_attempts TO :runtime;
GRANT SELECT, INSERT, UPDATE ON webhook_endpoints TO :runtime;
GRANT SELECT, INSERT, UPDATE, DELETE ON deliveries TO :runtime;
