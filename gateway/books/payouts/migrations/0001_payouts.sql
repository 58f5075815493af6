-- No row here is trusted to say where money goes: the sender verifies `approval` each time.
CREATE TABLE settlement_accounts (
    proposal text COLLATE "C" PRIMARY KEY,
    merchant text COLLATE "C" NOT NULL,
    approval json NOT NULL
);
CREATE INDEX settlement_accounts_merchant ON settlement_accounts (merchant);

CREATE TABLE payout_runs (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    day date NOT NULL,
    offset_ms bigint NOT NULL,  -- of business time, for the poster to date its payouts by
    scheduled boolean NOT NULL,
    allowance json NOT NULL,  -- by currency, the proved cash that it may still pay out
    orders_lapse_at timestamptz NOT NULL,
    finished boolean NOT NULL DEFAULT false
);
-- What a run asks the poster to pay. A row leaves in the transaction that creates its payout.
CREATE TABLE payout_orders (
    run bigint NOT NULL REFERENCES payout_runs,
    merchant text COLLATE "C" NOT NULL,
    currency text COLLATE "C" NOT NULL,
    period date NOT NULL,
    destination text NOT NULL,
    PRIMARY KEY (merchant, currency)
);
-- Balances that were due and that their run could not pay.
CREATE TABLE payout_skips (
    run bigint NOT NULL REFERENCES payout_runs,
    merchant text COLLATE "C" NOT NULL,
    currency text COLLATE "C" NOT NULL,
    cause text NOT NULL,
    PRIMARY KEY (run, merchant, currency)
);

CREATE TABLE payouts (
    amount bigint NOT NULL CHECK (amount > 0),
    arrival_s bigint NOT NULL,
    run bigint NOT NULL,
    period date NOT NULL,
    debited boolean NOT NULL DEFAULT false,   -- a statement has shown the money leave
    credited boolean NOT NULL DEFAULT false,  -- and come back
    id text COLLATE "C" PRIMARY KEY,
    key text COLLATE "C" NOT NULL UNIQUE,
    merchant text COLLATE "C" NOT NULL,
    currency text COLLATE "C" NOT NULL,
    status text COLLATE "C" NOT NULL CHECK (status IN ('pending', 'paid', 'failed', 'canceled')),
    late_rejection text,  -- the bank rejected it after paying it, and has not given the money back
    body json NOT NULL,
    UNIQUE (merchant, currency, period)
);
CREATE INDEX payouts_listed ON payouts (merchant, id);
CREATE INDEX payouts_of_run ON payouts (run);
CREATE INDEX payouts_by_status ON payouts (status, id);
CREATE INDEX payouts_rejected_late ON payouts (id) WHERE late_rejection IS NOT NULL;

-- A pain.001 file is `stored`, then `committed` once its whole copy waits at the bank under a hidden name, and `sent`
-- once that copy has been renamed.
CREATE TABLE instruction_files (
    id text COLLATE "C" PRIMARY KEY CHECK (id ~ '^[0-9A-Z-]+$'),  -- it is also the file's name
    state text NOT NULL DEFAULT 'stored' CHECK (state IN ('stored', 'committed', 'sent')),
    made_ms bigint NOT NULL,
    currency text COLLATE "C" NOT NULL,
    body bytea NOT NULL
);
CREATE INDEX instruction_files_unsent ON instruction_files (id) WHERE state <> 'sent';
-- The primary key is what stops a second payment. It also keeps a committed file from being deleted.
CREATE TABLE instructions (
    key text COLLATE "C" PRIMARY KEY,
    file text COLLATE "C" NOT NULL REFERENCES instruction_files,
    subject text COLLATE "C" NOT NULL UNIQUE  -- the payout or the sweep
);
CREATE INDEX instructions_file ON instructions (file);

-- No row says that a list is adopted: a signed approval does.
CREATE TABLE sanctions_lists (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    digest text NOT NULL,
    imported_ms bigint NOT NULL,
    parties integer NOT NULL,
    names integer NOT NULL,
    made_up boolean NOT NULL,  -- by the sandbox
    body json NOT NULL
);

-- The review queue. An open hold has no outcome.
CREATE TABLE payout_holds (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    payout text COLLATE "C" NOT NULL REFERENCES payouts,
    cause text NOT NULL CHECK (cause IN ('match', 'no_list', 'account')),
    destination text NOT NULL,
    matches json NOT NULL,
    owner text NOT NULL,
    since_ms bigint NOT NULL,
    outcome text CHECK (outcome IN ('released', 'canceled', 'lifted')),
    closed_ms bigint
);
CREATE INDEX payout_holds_payout ON payout_holds (payout);
CREATE UNIQUE INDEX payout_holds_open ON payout_holds (payout) WHERE outcome IS NULL;
CREATE TABLE payout_releases (
    proposal text COLLATE "C" PRIMARY KEY,
    merchant text COLLATE "C" NOT NULL,
    approval json NOT NULL
);
CREATE INDEX payout_releases_merchant ON payout_releases (merchant);

CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON settlement_accounts EXECUTE FUNCTION refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON instructions EXECUTE FUNCTION refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON sanctions_lists EXECUTE FUNCTION refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON payout_releases EXECUTE FUNCTION refuse_change();

-- The dispatcher's way to the few payout records among the many of settlement. Their writers take turns, so they
-- commit in the order of their positions.
CREATE INDEX log_of_payouts ON log (position) WHERE starts_with(object_id, 'po_');
CREATE VIEW payout_log AS SELECT position, record FROM log WHERE starts_with(object_id, 'po_');

GRANT SELECT, INSERT ON settlement_accounts, payout_skips, instructions, sanctions_lists, payout_releases TO :runtime;
GRANT SELECT, INSERT, UPDATE (allowance, orders_lapse_at, finished) ON payout_runs TO :runtime;
GRANT SELECT, INSERT, DELETE ON payout_orders TO :runtime;
GRANT SELECT, INSERT, UPDATE (arrival_s, debited, credited, status, late_rejection, body) ON payouts TO :runtime;
GRANT SELECT, INSERT, UPDATE (state), DELETE ON instruction_files TO :runtime;
GRANT SELECT, INSERT, UPDATE (owner, outcome, closed_ms) ON payout_holds TO :runtime;
GRANT SELECT ON payout_log TO :runtime, :reader;
GRANT SELECT (id, merchant, status, arrival_s, body) ON payouts TO :reader;
