CREATE TABLE rule_versions (
    version text COLLATE "C" PRIMARY KEY,
    body json NOT NULL,
    published integer GENERATED ALWAYS AS IDENTITY
);
INSERT INTO rule_versions VALUES ('1.0', '{"version":"1.0","L":3,"acceptedSchemaVersions":["2.0"]}');

CREATE TABLE rule_activations (
    number integer PRIMARY KEY,
    version text COLLATE "C" NOT NULL REFERENCES rule_versions,
    after_decision bigint NOT NULL,  -- every later decision is under this version, until the next activation
    activated_at_us bigint NOT NULL,
    cut_sweep_short boolean NOT NULL  -- whether the activation before it was still sweeping
);
INSERT INTO rule_activations VALUES (1, '1.0', 0, 0, false);

-- Whoever writes an account, a decision or an activation first locks this one row, and holds it until commit. So
-- writers take turns, one version is active, and positions and times rise in commit order with no gap: a reader
-- of `position > cursor` misses nothing.
CREATE TABLE segmentation_head (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    activation integer NOT NULL REFERENCES rule_activations,
    last_entry bigint NOT NULL,
    last_decision bigint NOT NULL,
    at_us bigint NOT NULL,
    swept_through text COLLATE "C"  -- the last account that the sweep has passed; null once it is complete
);
INSERT INTO segmentation_head VALUES (true, 1, 0, 0, 0, NULL);

CREATE TABLE ingestion (
    position bigint PRIMARY KEY,
    received_at_us bigint NOT NULL,
    host_seq bigint,
    after_seq integer,  -- how many decisions the account had when this came
    decided boolean NOT NULL,  -- whether a decision names it as its entry
    account_id text COLLATE "C",  -- null for a dead letter
    classification text NOT NULL,
    rule_version text COLLATE "C" NOT NULL,
    reason text,
    raw bytea NOT NULL
);
-- An account's other entries are found through its decisions.
CREATE INDEX ingestion_undecided ON ingestion (account_id, position) WHERE NOT decided;

-- The ranks are the priority key's first two parts, or 0 where there is no key.
CREATE TABLE decisions (
    position bigint PRIMARY KEY,
    decided_at_us bigint NOT NULL,
    entry bigint,  -- its ingestion entry; null for a rule activation
    rank_minor bigint NOT NULL,
    rank_months integer NOT NULL,
    seq integer NOT NULL,  -- 1, 2, 3... for each account
    moved boolean NOT NULL,  -- whether the allocation differs from the one before
    account_id text COLLATE "C" NOT NULL,
    segment text NOT NULL,
    queue text COLLATE "C",
    classification text NOT NULL,
    schema_version text COLLATE "C",
    rule_version text COLLATE "C" NOT NULL,
    matched_row text,
    request_id text,  -- the id of the reconciliation request that this decision issued
    record json NOT NULL,  -- the whole record after the change, with its allocation at "A"
    UNIQUE (account_id, seq)
);

-- How each account's latest decision files it. Read it FOR SHARE to keep its segment from changing until you commit.
CREATE TABLE accounts (
    position bigint NOT NULL,
    rank_minor bigint NOT NULL,
    rank_months integer NOT NULL,
    seq integer NOT NULL,
    account_id text COLLATE "C" PRIMARY KEY,
    segment text NOT NULL,
    queue text COLLATE "C",
    schema_version text COLLATE "C",
    rule_version text COLLATE "C" NOT NULL
) WITH (fillfactor = 80);  -- so that a row's next version can stay on its page

-- A subquery and not a join, so that no plan can walk all the decisions.
CREATE VIEW account_records AS
SELECT *, (SELECT record FROM decisions WHERE position = accounts.position) AS record FROM accounts;

-- Most of a write's cost is in finding its place in these. Each queue has its own, so that a key begins with an integer.
DO $$
DECLARE queue text;
BEGIN
    FOREACH queue IN ARRAY ARRAY['EarlyQueue', 'LateQueue', 'ExceptionQueue', 'HoldQueue'] LOOP
        EXECUTE format('CREATE INDEX accounts_in_%s ON accounts (rank_minor, rank_months, account_id)
                        WHERE queue = %1$L', queue);
        EXECUTE format('CREATE INDEX decisions_in_%s ON decisions (rank_minor, rank_months, account_id, decided_at_us)
                        WHERE queue = %1$L', queue);
    END LOOP;
END $$;

-- One row for each Held account.
CREATE TABLE pulls (
    account_id text COLLATE "C" PRIMARY KEY,
    request_id text NOT NULL,
    attempts integer NOT NULL DEFAULT 0,  -- those that have failed
    awaited boolean NOT NULL DEFAULT false,  -- whether a request is out that has not been counted
    due_at_ms bigint NOT NULL,
    breached_at_ms bigint
);
CREATE INDEX pulls_due ON pulls (due_at_ms) WHERE breached_at_ms IS NULL;

-- How far each OpenSearch index has been filled.
CREATE TABLE search_indexes (
    name text PRIMARY KEY,
    position bigint NOT NULL DEFAULT 0
);

CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE insufficient_privilege USING MESSAGE = format('%s on %s is refused: it is append-only', TG_OP, TG_TABLE_NAME);
END $$;
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON rule_versions EXECUTE FUNCTION refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON rule_activations EXECUTE FUNCTION refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON ingestion EXECUTE FUNCTION refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON decisions EXECUTE FUNCTION refuse_change();

GRANT SELECT, INSERT ON rule_versions, rule_activations, ingestion, decisions TO :runtime;
GRANT SELECT, UPDATE ON segmentation_head TO :runtime;
GRANT SELECT, INSERT, UPDATE ON accounts TO :runtime;
GRANT SELECT ON account_records TO :runtime;
GRANT SELECT, INSERT, UPDATE, DELETE ON pulls, search_indexes TO :runtime;
