-- Every file as it came, whether or not it could be used.
CREATE TABLE bank_files (
    sha256 text COLLATE "C" PRIMARY KEY,
    name text NOT NULL,
    content bytea NOT NULL,  -- with any card number masked
    kept_sha256 bytea NOT NULL,
    received_ms bigint NOT NULL,
    imported boolean NOT NULL DEFAULT false,
    refused text  -- why, for as long as it has not been imported
);
CREATE INDEX bank_files_refused ON bank_files (received_ms) WHERE refused IS NOT NULL;
-- The files in the inbox that have been read.
CREATE TABLE bank_inbox (name bytea, size bigint, modified_ms bigint, PRIMARY KEY (name, size, modified_ms));

-- An account's statements that `leads` form a chain, and the last of them is the bank's word on its balance.
CREATE TABLE bank_statements (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    file text COLLATE "C" NOT NULL REFERENCES bank_files,
    account text COLLATE "C" NOT NULL,
    currency text COLLATE "C" NOT NULL,
    fingerprint bytea NOT NULL UNIQUE,
    name text NOT NULL,
    sequence bigint,
    opening bigint NOT NULL,
    closing bigint NOT NULL,
    until_ms bigint NOT NULL,
    through date NOT NULL,  -- the last day that it covers whole
    leads boolean NOT NULL,
    taken_ms bigint NOT NULL
);
CREATE INDEX bank_statements_chain ON bank_statements (account, currency, number);
CREATE INDEX bank_statements_time ON bank_statements (until_ms);

-- Statements that do not follow on from the chain. Each leaves when it does, or when the chain has passed it by.
CREATE TABLE waiting_statements (
    fingerprint bytea PRIMARY KEY,
    file text COLLATE "C" NOT NULL REFERENCES bank_files,
    account text COLLATE "C" NOT NULL,
    currency text COLLATE "C" NOT NULL,
    until_ms bigint NOT NULL,
    cause text NOT NULL,
    body json NOT NULL
);

-- An entry is what moved the balance. It has one line, or one for each payment if the bank booked them as a batch.
CREATE TABLE bank_entries (
    statement bigint NOT NULL REFERENCES bank_statements,
    place integer NOT NULL,
    account text COLLATE "C" NOT NULL,
    currency text COLLATE "C" NOT NULL,
    day date NOT NULL,
    amount bigint NOT NULL,
    reference text COLLATE "C" NOT NULL,
    format text NOT NULL,
    undoes bigint[],  -- the statement and place of an entry that the bank's corrected statement no longer has
    PRIMARY KEY (statement, place)
);
CREATE UNIQUE INDEX bank_entries_undone_once ON bank_entries (undoes) WHERE undoes IS NOT NULL;
CREATE INDEX bank_entries_day ON bank_entries (account, currency, day);

CREATE TABLE bank_lines (
    id text COLLATE "C" PRIMARY KEY,
    statement bigint NOT NULL REFERENCES bank_statements,
    place integer NOT NULL,  -- its entry's, or 0 for the account's opening balance
    currency text COLLATE "C" NOT NULL,
    amount bigint NOT NULL,
    meaning text NOT NULL CHECK (meaning IN ('deposit', 'payout', 'return', 'correction', 'charge', 'break', 'withdrawn')),
    about text COLLATE "C" NOT NULL,
    seq integer NOT NULL,  -- of its last record in the log
    body json NOT NULL
);
CREATE INDEX bank_lines_statement ON bank_lines (statement, place);
CREATE INDEX bank_lines_about ON bank_lines (about) WHERE about <> '';
CREATE UNIQUE INDEX bank_lines_correction_once ON bank_lines (about, currency) WHERE meaning = 'correction';

CREATE TRIGGER never_dropped BEFORE DELETE OR TRUNCATE ON bank_files EXECUTE FUNCTION refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON bank_statements EXECUTE FUNCTION refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON bank_entries EXECUTE FUNCTION refuse_change();
CREATE TRIGGER never_dropped BEFORE DELETE OR TRUNCATE ON bank_lines EXECUTE FUNCTION refuse_change();

GRANT SELECT, INSERT, UPDATE (imported, refused) ON bank_files TO :runtime;
GRANT SELECT, INSERT, UPDATE (cause), DELETE ON waiting_statements TO :runtime;
GRANT SELECT, INSERT ON bank_inbox, bank_statements, bank_entries TO :runtime;
GRANT SELECT, INSERT, UPDATE (meaning, about, seq) ON bank_lines TO :runtime;
