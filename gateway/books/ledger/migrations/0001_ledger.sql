-- The ledger's tables. All but log_positions and parked are append-only.

-- An account's latest revision is in force, and the earlier ones are its history.
CREATE TABLE account_revisions (
    name text COLLATE "C" NOT NULL,
    revision integer NOT NULL DEFAULT 1,
    class text COLLATE "C" NOT NULL CHECK (class IN ('asset', 'liability', 'equity', 'revenue', 'expense')),
    kept_for text NOT NULL CHECK (kept_for IN ('merchant', 'provider', 'platform')),
    title text NOT NULL,
    open boolean NOT NULL DEFAULT true,
    since timestamptz NOT NULL DEFAULT now(),
    made_by text NOT NULL DEFAULT session_user,
    previous integer GENERATED ALWAYS AS (nullif(revision - 1, 0)) STORED,
    PRIMARY KEY (name, revision),
    UNIQUE (name, revision, class, kept_for),
    -- A revision may retitle or close an account, but not change what its past entries meant.
    FOREIGN KEY (name, previous, class, kept_for) REFERENCES account_revisions (name, revision, class, kept_for)
);
CREATE VIEW accounts AS
SELECT DISTINCT ON (name) name, class, kept_for, title, open FROM account_revisions ORDER BY name, revision DESC;

INSERT INTO account_revisions (name, class, kept_for, title) VALUES
    ('provider_receivable', 'asset', 'provider', 'Captured, and not yet settled by the provider'),
    ('settlement_clearing', 'asset', 'provider', 'Settled, and not yet seen at the bank'),
    ('merchant_receivable', 'asset', 'merchant', 'Owed by the merchant'),
    ('client_bank', 'asset', 'platform', 'Merchants'' money at the bank'),
    ('operating_bank', 'asset', 'platform', 'Our own money at the bank'),
    ('break', 'asset', 'platform', 'Differences that are not yet explained'),
    ('merchant_pending', 'liability', 'merchant', 'Owed to the merchant, and not yet released'),
    ('merchant_available', 'liability', 'merchant', 'Owed to the merchant, and ready to pay out'),
    ('dispute_reserve', 'liability', 'merchant', 'Held back until a dispute ends'),
    ('payouts_in_transit', 'liability', 'merchant', 'Instructed, and not yet confirmed by the bank'),
    ('deferred_fees', 'liability', 'platform', 'Fees on payments that are not yet settled'),
    ('tax_withheld', 'liability', 'platform', 'Tax on fees'),
    ('equity', 'equity', 'platform', 'Opening balances and top-ups'),
    ('fee_revenue', 'revenue', 'platform', 'Fees on settled payments'),
    ('provider_cost', 'expense', 'provider', 'The provider''s charges'),
    ('bank_charges', 'expense', 'platform', 'The bank''s charges, less its interest');

CREATE TABLE posting_rules (
    version text COLLATE "C" PRIMARY KEY,
    text text NOT NULL,
    stored_at timestamptz NOT NULL DEFAULT now()
);
CREATE TABLE rule_activations (
    number integer PRIMARY KEY CHECK (number >= 1),
    version text COLLATE "C" NOT NULL REFERENCES posting_rules,
    proposal text UNIQUE,
    activated_at timestamptz NOT NULL DEFAULT now(),
    CHECK (number = 1 OR proposal IS NOT NULL)
);

-- Only the poster with the latest term can write.
CREATE TABLE poster_terms (
    term integer PRIMARY KEY,
    began_at timestamptz NOT NULL DEFAULT now()
);

-- The days that have partitions.
CREATE TABLE periods (period date PRIMARY KEY);
-- Every day up to the latest of these is closed.
CREATE TABLE closings (
    through date PRIMARY KEY,
    closed_at timestamptz NOT NULL DEFAULT now()
);
-- A closed day's movement on each account, so that a trial balance reads only the open days' entries.
CREATE TABLE totalled_periods (period date PRIMARY KEY REFERENCES periods);
CREATE TABLE period_totals (
    period date NOT NULL REFERENCES totalled_periods,
    account text COLLATE "C" NOT NULL,
    holder text COLLATE "C" NOT NULL,
    currency text COLLATE "C" NOT NULL,
    amount numeric NOT NULL,
    entries bigint NOT NULL,
    PRIMARY KEY (period, account, holder, currency)
);
CREATE TABLE archived_periods (
    period date PRIMARY KEY REFERENCES totalled_periods,
    archived_at timestamptz NOT NULL DEFAULT now()
);

-- The order, period and rule version that each record was given, a run of records to a row.
CREATE TABLE journal (
    run bigint PRIMARY KEY,
    term integer NOT NULL,
    log text NOT NULL,
    positions bigint[] STORAGE EXTERNAL NOT NULL,  -- compressing them costs more than it saves
    period date NOT NULL,
    rules text COLLATE "C" NOT NULL REFERENCES posting_rules,
    posted_ms bigint NOT NULL,
    first bigint NOT NULL,
    transactions integer NOT NULL,
    -- These two name the database transaction. The id alone could recur after a restore on another server.
    xid xid8 NOT NULL DEFAULT pg_current_xact_id(),
    written_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX journal_xid ON journal (xid);
CREATE INDEX journal_posted ON journal (posted_ms);

-- Not partitioned, so that one index keeps event ids unique over all periods.
CREATE TABLE transactions (
    number bigint NOT NULL UNIQUE,
    run bigint NOT NULL,
    position bigint NOT NULL,
    at_ms bigint NOT NULL,
    amount bigint NOT NULL,
    fee bigint NOT NULL,
    tax bigint NOT NULL,
    period date NOT NULL,
    seq integer NOT NULL,
    hold_days integer NOT NULL,
    event_id text COLLATE "C" PRIMARY KEY,
    kind text COLLATE "C" NOT NULL,
    rules text COLLATE "C" NOT NULL,
    subject text COLLATE "C" NOT NULL,
    source text COLLATE "C" NOT NULL,
    merchant text COLLATE "C" NOT NULL,
    provider text COLLATE "C" NOT NULL,
    currency text COLLATE "C" NOT NULL,
    cost bigint NOT NULL DEFAULT 0,
    covers text COLLATE "C" NOT NULL DEFAULT ''
);

-- Debits are positive. An account is (account, holder, currency), and its order is (number, line).
CREATE TABLE entries (
    number bigint NOT NULL,
    amount bigint NOT NULL CHECK (amount <> 0),
    period date NOT NULL,
    line smallint NOT NULL,
    class text COLLATE "C" NOT NULL,
    account text COLLATE "C" NOT NULL,
    holder text COLLATE "C" NOT NULL,
    currency text COLLATE "C" NOT NULL
) PARTITION BY RANGE (period);
-- The only index. One merchant's history is read from the projections.
CREATE INDEX ON entries (number) WITH (deduplicate_items = off);

CREATE SCHEMA partitions;
CREATE SCHEMA archive;
CREATE TABLE archive.entries (LIKE entries INCLUDING ALL) PARTITION BY RANGE (period);
CREATE VIEW all_entries AS SELECT * FROM entries UNION ALL SELECT * FROM archive.entries;

CREATE TABLE log_positions (
    log text PRIMARY KEY,
    position bigint NOT NULL,
    -- Of the record there. By these a log that was restored from an older copy is noticed.
    subject text COLLATE "C",
    at_ms bigint
);
-- After such a restore, positions above `position` name other records than they did in runs up to `last_run`.
CREATE TABLE rewinds (
    log text NOT NULL,
    position bigint NOT NULL,
    last_run bigint NOT NULL,
    rewound_at timestamptz NOT NULL DEFAULT now()
);

-- A row stays after its record has been posted or dismissed.
CREATE TABLE parked (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    log text NOT NULL,
    position bigint NOT NULL,
    subject text COLLATE "C" NOT NULL,
    merchant text COLLATE "C",  -- unknown if the record cannot be read
    record bytea NOT NULL,
    cause text NOT NULL,
    since_ms bigint NOT NULL,
    retry boolean NOT NULL DEFAULT false,
    posted boolean NOT NULL DEFAULT false,
    dismissed_by text COLLATE "C",  -- a proposal
    waits boolean NOT NULL GENERATED ALWAYS AS (NOT posted AND dismissed_by IS NULL) STORED
);
CREATE INDEX ON parked (log, position);
-- Only while it waits, since a restored shard can put another record of the same object in the same position.
CREATE UNIQUE INDEX parked_waiting ON parked (subject, log, position) WHERE waits;

GRANT SELECT ON account_revisions, accounts, posting_rules, rule_activations, poster_terms, periods, closings,
    totalled_periods, period_totals, archived_periods, journal, transactions, entries, all_entries, log_positions, parked,
    rewinds TO :runtime;
GRANT INSERT ON transactions, entries, log_positions, parked TO :runtime;
GRANT INSERT (version, text) ON posting_rules TO :runtime;
GRANT INSERT (number, version, proposal) ON rule_activations TO :runtime;
GRANT INSERT (run, term, log, positions, period, rules, posted_ms, first, transactions) ON journal TO :runtime;
GRANT UPDATE (position, subject, at_ms) ON log_positions TO :runtime;
GRANT UPDATE (cause, retry, posted, dismissed_by) ON parked TO :runtime;
GRANT SELECT ON installation, migrations TO :reader;
