-- The signals are the truth. The other columns of an attempt are what the model made of them at `as_of_ms`, kept so
-- that attempts can be found, and so that each change of state is announced once.
CREATE TABLE attempts (
    id text COLLATE "C" PRIMARY KEY,
    deadline_ms bigint NOT NULL,
    window_ms bigint NOT NULL,
    account_id text COLLATE "C",  -- null until a signal names it
    period text COLLATE "C",
    as_of_ms bigint NOT NULL,
    state text NOT NULL,
    converged_ms bigint,
    due_ms bigint,  -- after which it is Indeterminate
    flags text[] NOT NULL,
    announced integer NOT NULL,  -- how many of its steps are in knowledge_changes
    CONSTRAINT convergence_is_timestamped
        CHECK ((converged_ms IS NOT NULL) = (state IN ('Settled', 'Failed', 'Indeterminate'))),
    CONSTRAINT converged_or_due CHECK ((converged_ms IS NULL) <> (due_ms IS NULL))
);
CREATE INDEX attempts_by_account ON attempts (account_id);
CREATE INDEX attempts_due ON attempts (due_ms) WHERE due_ms IS NOT NULL;
CREATE INDEX attempts_flagged ON attempts (id) WHERE flags <> '{}';

CREATE TABLE payment_signals (
    attempt_id text COLLATE "C" NOT NULL REFERENCES attempts,
    seq integer NOT NULL,
    body json NOT NULL,
    PRIMARY KEY (attempt_id, seq)
);

-- Writers take turns under one lock, held until commit, so positions rise in commit order with no gap.
CREATE TABLE knowledge_changes (
    position bigint PRIMARY KEY,
    attempt_id text COLLATE "C" NOT NULL REFERENCES attempts,
    step integer NOT NULL,
    recorded_ms bigint NOT NULL,
    body json NOT NULL,
    UNIQUE (attempt_id, step)
);

CREATE TABLE instalments (
    account_id text COLLATE "C" NOT NULL,
    period text COLLATE "C" NOT NULL,
    due_ms bigint NOT NULL,
    grace_ms bigint NOT NULL CHECK (grace_ms >= 0),
    PRIMARY KEY (account_id, period)
);

-- Each request to act or to signal inactivity, with its answer and what that rested on.
CREATE TABLE answers (
    account_id text COLLATE "C" NOT NULL,
    period text COLLATE "C" NOT NULL,
    inactivity boolean NOT NULL,
    id text COLLATE "C" NOT NULL,
    permitted boolean NOT NULL,
    body json NOT NULL,
    PRIMARY KEY (account_id, period, inactivity, id)
);

-- A person's finding that a failed attempt is unpaid, in spite of what contradicted that.
CREATE TABLE clearances (
    attempt_id text COLLATE "C" NOT NULL REFERENCES attempts,
    number bigint GENERATED ALWAYS AS IDENTITY,
    body json NOT NULL,
    PRIMARY KEY (attempt_id, number)
);

CREATE TABLE followed_logs (
    log text COLLATE "C" PRIMARY KEY,
    position bigint NOT NULL,
    -- Of the record there. By these a log that was restored from a backup is known.
    object_id text NOT NULL,
    at_ms bigint
);

CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON payment_signals EXECUTE FUNCTION refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON knowledge_changes EXECUTE FUNCTION refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON answers EXECUTE FUNCTION refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON clearances EXECUTE FUNCTION refuse_change();

GRANT SELECT, INSERT ON payment_signals, knowledge_changes, answers, clearances TO :runtime;
GRANT SELECT, INSERT, UPDATE ON attempts, instalments, followed_logs TO :runtime;
