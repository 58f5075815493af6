-- What the store refuses by itself. Each check runs once for a statement, over all its rows. They compare sets with
-- EXCEPT, which is linear whatever the planner believes about rows that it has not yet counted.
--
-- An entry needs a transaction, and a transaction a journal row, of this same database transaction. So the checks on
-- the journal row, of the poster's term and of the period, hold for all three.

CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE insufficient_privilege USING MESSAGE = format('%s on %s is refused: the books are append-only', TG_OP, TG_TABLE_NAME);
END $$;

DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY ARRAY['account_revisions', 'posting_rules', 'rule_activations', 'poster_terms', 'periods',
        'closings', 'totalled_periods', 'period_totals', 'archived_periods', 'journal', 'transactions', 'entries', 'rewinds']
    LOOP
        EXECUTE format('CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON %I
                        EXECUTE FUNCTION refuse_change()', name);
    END LOOP;
END $$;
CREATE TRIGGER append_only BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON archive.entries
    EXECUTE FUNCTION refuse_change();
CREATE TRIGGER never_dropped BEFORE DELETE OR TRUNCATE ON parked EXECUTE FUNCTION refuse_change();
CREATE TRIGGER never_dropped BEFORE DELETE OR TRUNCATE ON log_positions EXECUTE FUNCTION refuse_change();

-- Held until commit, so neither a new term nor a closing can come between this check and the writes that follow it.
CREATE FUNCTION hold_term(claimed integer) RETURNS void LANGUAGE plpgsql SET search_path = public, pg_temp AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE invalid_transaction_state USING MESSAGE = 'posting needs READ COMMITTED, to see the latest term and closing';
    END IF;
    PERFORM pg_advisory_xact_lock_shared(7411020, 1), pg_advisory_xact_lock_shared(7411020, 2);
    IF claimed IS DISTINCT FROM (SELECT coalesce(max(term), 0) FROM poster_terms) OR claimed = 0 THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('term %s is not the latest poster''s', claimed);
    END IF;
END $$;

-- Waits for whoever is posting. The caller ends a session that keeps it waiting.
CREATE FUNCTION begin_term() RETURNS integer LANGUAGE sql SECURITY DEFINER SET search_path = public, pg_temp AS $$
    SELECT pg_advisory_xact_lock(7411020, 1);
    INSERT INTO poster_terms (term) SELECT coalesce(max(term), 0) + 1 FROM poster_terms RETURNING term;
$$;

CREATE FUNCTION check_run() RETURNS trigger LANGUAGE plpgsql SET search_path = public, pg_temp AS $$
BEGIN
    PERFORM hold_term(NEW.term);
    IF NEW.period <= (SELECT max(through) FROM closings) THEN
        RAISE check_violation USING MESSAGE = format('the period %s is closed', NEW.period);
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER checked BEFORE INSERT ON journal FOR EACH ROW EXECUTE FUNCTION check_run();

CREATE FUNCTION check_transactions() RETURNS trigger LANGUAGE plpgsql
SET search_path = public, pg_temp SET plan_cache_mode = force_custom_plan SET jit = off SET work_mem = '32MB' AS $$
DECLARE
    low bigint; high bigint; first_day date; last_day date; wrong bigint;
BEGIN
    SELECT min(number), max(number), min(period), max(period) INTO low, high, first_day, last_day FROM added;
    IF low IS NULL THEN
        RETURN NULL;
    END IF;
    IF EXISTS (SELECT run, period, rules FROM added
               EXCEPT SELECT run, period, rules FROM journal WHERE xid = pg_current_xact_id() AND written_at = now()) THEN
        RAISE check_violation USING MESSAGE = 'a transaction must be written with its run in the journal, in that run''s period';
    END IF;
    SELECT number INTO wrong FROM added
    EXCEPT SELECT number FROM entries WHERE period BETWEEN first_day AND last_day AND number BETWEEN low AND high;
    IF FOUND THEN
        RAISE check_violation USING MESSAGE = format('transaction %s has no entries', wrong);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER checked AFTER INSERT ON transactions REFERENCING NEW TABLE AS added EXECUTE FUNCTION check_transactions();

CREATE FUNCTION check_entries() RETURNS trigger LANGUAGE plpgsql
SET search_path = public, pg_temp SET plan_cache_mode = force_custom_plan SET jit = off SET work_mem = '32MB' AS $$
DECLARE
    unbalanced bigint; stray bigint; unknown text;
BEGIN
    WITH sums AS MATERIALIZED (SELECT number, period, sum(amount) FROM added GROUP BY number, period, currency)
    SELECT (SELECT min(number) FROM sums WHERE sum <> 0), (
        SELECT number FROM (
            SELECT number, period FROM sums
            EXCEPT SELECT number, period FROM transactions
            WHERE number BETWEEN (SELECT min(number) FROM sums) AND (SELECT max(number) FROM sums)
              AND run = ANY (ARRAY(SELECT run FROM journal WHERE xid = pg_current_xact_id() AND written_at = now()))
        ) AS strays LIMIT 1)
    INTO unbalanced, stray;
    IF unbalanced IS NOT NULL THEN
        RAISE check_violation USING MESSAGE = format('transaction %s does not sum to zero in each currency', unbalanced);
    END IF;
    IF stray IS NOT NULL THEN
        RAISE check_violation USING MESSAGE = format('entries must be written with their transaction, %s, and in its period', stray);
    END IF;
    SELECT account INTO unknown FROM (
        SELECT account, class, holder = '' FROM added
        EXCEPT SELECT name, class, kept_for = 'platform' FROM accounts WHERE open
    ) AS strangers;
    IF FOUND THEN
        RAISE check_violation USING MESSAGE = format('%s is not an open account of that class and holder', unknown);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER checked AFTER INSERT ON entries REFERENCING NEW TABLE AS added EXECUTE FUNCTION check_entries();

-- No record is skipped: a position is passed, and a parked record let go, only by the transaction that dealt with it.
CREATE FUNCTION is_journalled_now(its_log text, its_position bigint) RETURNS boolean LANGUAGE sql
SET search_path = public, pg_temp AS $$
    SELECT EXISTS (SELECT FROM journal WHERE xid = pg_current_xact_id() AND written_at = now()
                   AND log = its_log AND its_position = ANY (positions));
$$;

CREATE FUNCTION check_release() RETURNS trigger LANGUAGE plpgsql SET search_path = public, pg_temp AS $$
BEGIN
    IF (TG_OP = 'UPDATE' AND NOT OLD.waits) OR (NEW.posted AND NOT is_journalled_now(NEW.log, NEW.position)) THEN
        RAISE check_violation USING MESSAGE = 'a parked record is let go once, by the transaction that posts it';
    END IF;
    IF NEW.dismissed_by IS NOT NULL THEN
        IF (NEW.log <> 'books' AND NOT EXISTS (SELECT FROM rewinds WHERE log = NEW.log))
           OR NOT carried_out_content(NEW.dismissed_by)
                  @> jsonb_build_object('log', NEW.log, 'dismisses', ARRAY[NEW.position]) THEN
            RAISE check_violation USING MESSAGE = format('%s does not dismiss this record', NEW.dismissed_by);
        END IF;
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER checked BEFORE INSERT OR UPDATE ON parked FOR EACH ROW EXECUTE FUNCTION check_release();

CREATE FUNCTION check_position() RETURNS trigger LANGUAGE plpgsql SET search_path = public, pg_temp AS $$
BEGIN
    IF NOT (is_journalled_now(NEW.log, NEW.position)
            OR EXISTS (SELECT FROM parked WHERE log = NEW.log AND position = NEW.position)
            OR EXISTS (SELECT FROM rewinds WHERE log = NEW.log AND position = NEW.position AND rewound_at = now())) THEN
        RAISE check_violation USING MESSAGE = 'a position moves only to a record that is posted with it, or is parked';
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER checked AFTER INSERT OR UPDATE ON log_positions FOR EACH ROW EXECUTE FUNCTION check_position();

-- Reading a record again is harmless. The new term makes the poster start afresh.
CREATE FUNCTION rewind_log(its_log text, its_position bigint, its_subject text, its_ms bigint) RETURNS void LANGUAGE sql
SECURITY DEFINER SET search_path = public, pg_temp AS $$
    SELECT begin_term();
    INSERT INTO rewinds (log, position, last_run)
    SELECT log, its_position, (SELECT coalesce(max(run), 0) FROM journal)
    FROM log_positions WHERE log = its_log AND position > its_position;
    UPDATE log_positions SET position = its_position, subject = its_subject, at_ms = its_ms
    WHERE log = its_log AND position > its_position;
$$;

REVOKE ALL ON FUNCTION hold_term, begin_term, rewind_log FROM PUBLIC;
GRANT EXECUTE ON FUNCTION hold_term, begin_term, rewind_log TO :runtime;
