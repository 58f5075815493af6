-- The last record indexed in each stretch of a shard's log. The earlier ones are where to go back to after its restore.
CREATE TABLE settlement_positions (
    log text COLLATE "C" NOT NULL,
    stretch bigint NOT NULL,
    position bigint NOT NULL,
    subject text NOT NULL,
    at_ms bigint,
    PRIMARY KEY (log, stretch)
);
-- The index: all that a provider's file could mention, as the shards' logs last had it.
CREATE TABLE settlement_items (
    amount bigint NOT NULL,
    fee bigint NOT NULL,
    at_ms bigint NOT NULL,
    asked_through_ms bigint NOT NULL DEFAULT 0,  -- the api knows that it is absent from the files until then
    seq integer NOT NULL,
    ordinal integer NOT NULL,
    id text COLLATE "C" PRIMARY KEY,
    kind text COLLATE "C" NOT NULL,
    state text COLLATE "C" NOT NULL,
    intent text COLLATE "C" NOT NULL,
    charge text COLLATE "C" NOT NULL,
    merchant text COLLATE "C" NOT NULL,
    provider text COLLATE "C" NOT NULL,
    provider_ref text COLLATE "C" NOT NULL,
    currency text COLLATE "C" NOT NULL
);
CREATE INDEX ON settlement_items (provider_ref);
CREATE INDEX ON settlement_items (provider, at_ms);
CREATE INDEX ON settlement_items (charge) WHERE kind <> 'charge';
CREATE INDEX ON settlement_items (provider) WHERE state = 'pending';
-- The operations on which a provider has contradicted itself. Each has been a break once.
CREATE TABLE settlement_contradictions (operation text COLLATE "C" PRIMARY KEY);

-- Each file, compressed in parts, under the hash of its bytes.
CREATE TABLE settlement_files (
    sha256 text COLLATE "C" NOT NULL,
    part integer NOT NULL,
    content bytea STORAGE EXTERNAL NOT NULL,
    PRIMARY KEY (sha256, part)
);
CREATE TABLE settlement_runs (
    id text COLLATE "C" PRIMARY KEY,
    provider text COLLATE "C" NOT NULL,
    file text NOT NULL,
    sha256 text COLLATE "C" NOT NULL,
    lines bigint NOT NULL,
    batches bigint[] NOT NULL,
    started_ms bigint NOT NULL,
    finished_ms bigint,
    added bigint NOT NULL DEFAULT 0,
    removed bigint NOT NULL DEFAULT 0
);
CREATE INDEX ON settlement_runs (sha256);

CREATE TABLE settlement_batches (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    provider text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    covers int8range,
    importing text COLLATE "C" REFERENCES settlement_runs INITIALLY DEFERRED,  -- while its lines are between two revisions
    UNIQUE (provider, name)
);
CREATE INDEX ON settlement_batches (provider) WHERE importing IS NOT NULL;
CREATE TABLE settlement_revisions (
    batch bigint NOT NULL REFERENCES settlement_batches,
    revision integer NOT NULL,
    digest bytea NOT NULL,  -- of its lines, in any order
    run text COLLATE "C" NOT NULL REFERENCES settlement_runs INITIALLY DEFERRED,
    PRIMARY KEY (batch, revision)
);

-- The file that is being imported. Only the holder of the matcher's lock uses it.
CREATE UNLOGGED TABLE settlement_staged (
    key uuid NOT NULL,
    gross bigint NOT NULL,
    cost bigint NOT NULL,
    at_ms bigint NOT NULL,
    number integer NOT NULL,
    type text COLLATE "C" NOT NULL,
    provider_ref text COLLATE "C" NOT NULL,
    reference text COLLATE "C" NOT NULL,
    payment_ref text COLLATE "C" NOT NULL,
    label text COLLATE "C" NOT NULL,
    currency text COLLATE "C" NOT NULL,
    batch text COLLATE "C" NOT NULL
);

-- No foreign keys, which would cost a look-up for each of a million lines. `audit` checks what they would.
CREATE TABLE settlement_lines (
    key uuid NOT NULL,  -- a hash of all that the line says
    gross bigint NOT NULL,
    cost bigint NOT NULL,
    at_ms bigint NOT NULL,
    id bigint PRIMARY KEY,
    batch bigint NOT NULL,
    number integer NOT NULL,
    seq integer NOT NULL,  -- of its last record in the books' log
    type text COLLATE "C" NOT NULL,
    provider_ref text COLLATE "C" NOT NULL,
    reference text COLLATE "C" NOT NULL,
    payment_ref text COLLATE "C" NOT NULL,
    label text COLLATE "C" NOT NULL,
    currency text COLLATE "C" NOT NULL,
    provider text COLLATE "C" NOT NULL,
    run text COLLATE "C" NOT NULL,
    state text COLLATE "C" NOT NULL,
    item text COLLATE "C"
);
CREATE INDEX ON settlement_lines (batch);
CREATE UNIQUE INDEX settled_once ON settlement_lines (item, type) WHERE state = 'matched';
CREATE INDEX ON settlement_lines (item) WHERE state <> 'matched';
CREATE INDEX ON settlement_lines (id) WHERE state IN ('waiting', 'unmatched', 'disputed');

CREATE FUNCTION check_acceptance() RETURNS trigger LANGUAGE plpgsql SET search_path = public, pg_temp AS $$
BEGIN
    IF NEW.gross - NEW.cost <> OLD.gross - OLD.cost OR NOT EXISTS (
        SELECT FROM approvals WHERE done AND kind = 'settlement.acceptance'
          AND (evidence->>'content')::jsonb @> jsonb_build_object('accepts', NEW.id, 'gross', NEW.gross)
    ) THEN
        RAISE check_violation USING MESSAGE = 'a line keeps its net, and its gross unless two operators accepted it';
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER accepted BEFORE UPDATE OF gross, cost ON settlement_lines FOR EACH ROW EXECUTE FUNCTION check_acceptance();

CREATE TABLE expected_deposits (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    batch bigint NOT NULL REFERENCES settlement_batches,
    currency text COLLATE "C" NOT NULL,
    amount bigint NOT NULL,  -- what the provider says that it pays
    owed bigint NOT NULL,  -- what the lines come to
    carried bigint NOT NULL,  -- negative where the provider keeps money back for a later batch
    reference text NOT NULL,
    spelling text COLLATE "C" NOT NULL,  -- the reference's letters and digits
    since_ms bigint NOT NULL,
    deposited bigint,
    difference bigint NOT NULL DEFAULT 0,  -- deposited less owed, as it stands in the break account
    seq integer NOT NULL DEFAULT 0,  -- of the difference's last record
    release_at_ms bigint DEFAULT 0,  -- nothing of it can be released before then; null if nothing is left
    released_ms bigint NOT NULL DEFAULT 0,
    UNIQUE (batch, currency)
);
CREATE INDEX ON expected_deposits (release_at_ms) WHERE release_at_ms IS NOT NULL;
CREATE INDEX ON expected_deposits (since_ms) WHERE deposited IS NULL AND amount <> 0;
-- The bank's lines that are a batch's deposit, or could yet turn out to be.
CREATE TABLE deposits (
    id text COLLATE "C" PRIMARY KEY,
    currency text COLLATE "C" NOT NULL,
    amount bigint NOT NULL,
    text text NOT NULL,
    expected bigint REFERENCES expected_deposits
);
CREATE INDEX ON deposits (expected);

CREATE TABLE released_charges (
    charge text COLLATE "C" PRIMARY KEY,
    release text COLLATE "C" NOT NULL
);

-- Items that the files should have mentioned by now, and how far each provider's have been looked through.
CREATE TABLE unsettled_items (item text COLLATE "C" PRIMARY KEY, alarmed boolean NOT NULL DEFAULT false);
CREATE TABLE unsettled_marks (provider text PRIMARY KEY, through_ms bigint NOT NULL);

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

CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON settlement_files EXECUTE FUNCTION refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON settlement_revisions EXECUTE FUNCTION refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON released_charges EXECUTE FUNCTION refuse_change();

GRANT SELECT, INSERT ON settlement_positions, settlement_items, settlement_contradictions, settlement_files,
    settlement_runs, settlement_batches, settlement_revisions, settlement_staged, settlement_lines, expected_deposits,
    deposits, released_charges, unsettled_items, unsettled_marks, settlement_arrivals TO :runtime;
GRANT UPDATE ON settlement_positions, settlement_items, expected_deposits, unsettled_items, unsettled_marks,
    settlement_arrivals TO :runtime;
GRANT UPDATE (finished_ms, added, removed) ON settlement_runs TO :runtime;
GRANT UPDATE (covers, importing) ON settlement_batches TO :runtime;
GRANT UPDATE (state, item, seq, gross, cost) ON settlement_lines TO :runtime;
GRANT UPDATE (expected) ON deposits TO :runtime;
GRANT DELETE ON settlement_positions, settlement_items, unsettled_items, settlement_staged, settlement_arrivals
    TO :runtime;
