-- The open rows' amounts sum to the credit balance of the break account.
CREATE TABLE breaks (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,  -- an id comes again if its cause does
    id text COLLATE "C" NOT NULL,
    origin text NOT NULL,
    provider text COLLATE "C" NOT NULL,
    currency text COLLATE "C" NOT NULL,
    amount bigint NOT NULL,
    cause text NOT NULL,
    line text NOT NULL,
    about text COLLATE "C" NOT NULL,
    opened_ms bigint NOT NULL,
    owner text COLLATE "C" NOT NULL DEFAULT 'finance',
    alarmed boolean NOT NULL DEFAULT false,
    resolved_by text COLLATE "C",  -- a proposal
    withdrawn_ms bigint,  -- when its cause went away, which may be after it was resolved
    state text NOT NULL GENERATED ALWAYS AS (
        CASE WHEN resolved_by IS NOT NULL THEN 'resolved' WHEN withdrawn_ms IS NOT NULL THEN 'withdrawn' ELSE 'open' END
    ) STORED
);
CREATE UNIQUE INDEX breaks_standing ON breaks (id) WHERE withdrawn_ms IS NULL;
CREATE INDEX breaks_withdrawn ON breaks (id) WHERE withdrawn_ms IS NOT NULL;
CREATE INDEX breaks_open ON breaks (number) WHERE state = 'open';
CREATE INDEX breaks_about ON breaks (about) WHERE about <> '';

CREATE FUNCTION check_resolution() RETURNS trigger LANGUAGE plpgsql SET search_path = public, pg_temp AS $$
BEGIN
    IF OLD.state <> 'open' THEN
        RAISE check_violation USING MESSAGE = format('the break %s is already %s', OLD.id, OLD.state);
    END IF;
    IF (carried_out_content(NEW.resolved_by)->'clears'->>'number')::bigint IS DISTINCT FROM OLD.number THEN
        RAISE check_violation USING MESSAGE = format('%s does not resolve the break %s', NEW.resolved_by, OLD.id);
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER resolved BEFORE UPDATE ON breaks
    FOR EACH ROW WHEN (NEW.resolved_by IS DISTINCT FROM OLD.resolved_by) EXECUTE FUNCTION check_resolution();
CREATE TRIGGER withdrawn_for_good BEFORE UPDATE ON breaks
    FOR EACH ROW WHEN (OLD.withdrawn_ms IS NOT NULL) EXECUTE FUNCTION refuse_change();
CREATE TRIGGER resolved_as_described BEFORE UPDATE OF cause, about ON breaks
    FOR EACH ROW WHEN (OLD.resolved_by IS NOT NULL) EXECUTE FUNCTION refuse_change();
CREATE TRIGGER never_dropped BEFORE DELETE OR TRUNCATE ON breaks EXECUTE FUNCTION refuse_change();

GRANT SELECT, INSERT (id, origin, provider, currency, amount, cause, line, about, opened_ms),
    UPDATE (cause, about, owner, alarmed, resolved_by, withdrawn_ms) ON breaks TO :runtime;

-- All that collections may know: which charges a break casts doubt on. To resolve a break is to book its money, which
-- does not make the customer's payment untrue.
CREATE VIEW doubted_charges AS
SELECT about AS charge, number, id, opened_ms FROM breaks
WHERE about <> '' AND left(about, 3) = 'ch_' AND withdrawn_ms IS NULL AND (state = 'open' OR amount > 0);
GRANT SELECT ON doubted_charges TO :runtime, :reader;
