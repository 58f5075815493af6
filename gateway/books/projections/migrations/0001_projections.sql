-- Balances and statement lines, derived from the ledger. Each version is a schema, projections_N, and the views below
-- show the live one. No role but the owner can write to that: it changes only through keep_projections().

CREATE TABLE projection_version (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    live integer NOT NULL
);
INSERT INTO projection_version (live) VALUES (1);

CREATE TABLE projection_comparisons (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at_ms bigint NOT NULL,
    version integer NOT NULL,
    through bigint NOT NULL,
    differences bigint NOT NULL,
    examples json NOT NULL
);

CREATE FUNCTION create_projections(version integer) RETURNS void LANGUAGE plpgsql SET search_path = public, pg_temp AS $$
BEGIN
    EXECUTE format('CREATE SCHEMA projections_%s', version);
    PERFORM set_config('search_path', format('projections_%s, public, pg_temp', version), true);
    CREATE TABLE progress (through bigint NOT NULL);  -- the last transaction that the other tables hold
    INSERT INTO progress VALUES (0);
    CREATE TABLE balances (
        merchant text COLLATE "C",
        currency text COLLATE "C",
        pending numeric NOT NULL,
        available numeric NOT NULL,
        PRIMARY KEY (merchant, currency)
    ) WITH (fillfactor = 50);  -- so that an update stays on its page, and leaves the index alone
    CREATE TABLE payout_marks (
        merchant text COLLATE "C",
        currency text COLLATE "C",
        number bigint,
        payout text COLLATE "C" NOT NULL,
        PRIMARY KEY (merchant, currency, number)
    );
    CREATE TABLE lines (
        at_ms bigint NOT NULL,
        number bigint NOT NULL,
        amount bigint NOT NULL,
        net bigint NOT NULL,
        tax bigint NOT NULL,
        available_ms bigint NOT NULL,
        -- NULL while it is pending. Then the number of the last payout before it became available, or 0.
        cycle bigint,
        place smallint NOT NULL,  -- tells apart the lines of one transaction
        id text COLLATE "C" NOT NULL,
        merchant text COLLATE "C" NOT NULL,
        currency text COLLATE "C" NOT NULL,
        kind text COLLATE "C" NOT NULL,
        source text COLLATE "C" NOT NULL
    );
    -- Not unique, so that nothing here can refuse a posting.
    CREATE INDEX lines_by_id ON lines (id) WITH (deduplicate_items = off);
    -- A page is merged from one walk for each currency and kind, so one index serves every mix of filters. Hashed, their
    -- key is half the size, is as quick when all rows are one merchant's, and leaves the planner no other index to try.
    CREATE INDEX lines_by_time ON lines (hashtextextended(merchant || currency || kind, -1), at_ms, number, place)
        WITH (deduplicate_items = off);
    CREATE INDEX lines_by_payout ON lines (hashtextextended(merchant || currency || kind, cycle), at_ms, number, place)
        WITH (deduplicate_items = off) WHERE cycle IS NOT NULL;
END $$;

CREATE FUNCTION show_projections(version integer) RETURNS void LANGUAGE plpgsql SET search_path = public, pg_temp AS $$
BEGIN
    EXECUTE format('CREATE OR REPLACE VIEW merchant_balances AS TABLE projections_%1$s.balances;
                    CREATE OR REPLACE VIEW merchant_payout_marks AS TABLE projections_%1$s.payout_marks;
                    CREATE OR REPLACE VIEW merchant_lines AS TABLE projections_%1$s.lines', version);
    UPDATE projection_version SET live = version;
END $$;

SELECT create_projections(1), show_projections(1);

-- The next three work on the version that is first in the caller's search_path. The planner has not counted a batch's
-- rows, so it is left only the plans that are linear whatever it believes.

CREATE FUNCTION project_entries(low bigint, high bigint, first_day date, last_day date) RETURNS void LANGUAGE plpgsql
SET plan_cache_mode = force_custom_plan SET enable_nestloop = off SET enable_mergejoin = off SET work_mem = '32MB' AS $$
BEGIN
    WITH moved AS MATERIALIZED (
        SELECT number, holder, currency, min(line) AS place,
               coalesce(-sum(amount) FILTER (WHERE account = 'merchant_pending'), 0)::bigint AS pending,
               coalesce(-sum(amount) FILTER (WHERE account = 'merchant_available'), 0)::bigint AS available
        FROM all_entries
        WHERE period BETWEEN first_day AND last_day AND class = 'liability' AND number BETWEEN low AND high
          AND account IN ('merchant_pending', 'merchant_available')
        GROUP BY 1, 2, 3
    ), facts AS MATERIALIZED (
        SELECT number, at_ms, kind, source, amount, tax, hold_days, sign, ending,
               coalesce(holder, merchant) AS merchant, coalesce(moved.currency, posted.currency) AS currency,
               coalesce(place, 0) AS place, coalesce(pending, 0) AS pending, coalesce(available, 0) AS available,
               CASE WHEN sign IS NULL THEN event_id END AS event_id
        FROM transactions AS posted
        LEFT JOIN moved USING (number)
        LEFT JOIN (VALUES ('payment_captured', 1, ''), ('refund_created', -1, ''), ('refund_failed', 1, 'r'),
                          ('dispute_opened', -1, ''), ('dispute_won', 1, 'r'), ('payout_instructed', -1, ''),
                          ('payout_failed', 1, 'r'), ('payout_returned', 1, 'r')) AS named (kind, sign, ending) USING (kind)
        -- A named kind has its line even if the fee took all, since the line's id has been given out.
        WHERE number BETWEEN low AND high AND (sign IS NOT NULL OR holder IS NOT NULL)
    ), totals AS (
        INSERT INTO balances AS was
        SELECT merchant, currency, sum(pending), sum(available) FROM facts GROUP BY 1, 2
        ON CONFLICT (merchant, currency)
        DO UPDATE SET pending = was.pending + excluded.pending, available = was.available + excluded.available
    )
    INSERT INTO lines (at_ms, number, amount, net, tax, available_ms, cycle, place, id, merchant, currency, kind, source)
    SELECT at_ms, number, amount, net, tax, CASE WHEN held THEN at_ms + hold_days * 86400000::bigint ELSE at_ms END,
           CASE WHEN NOT held THEN coalesce((
               SELECT mark.number FROM payout_marks AS mark
               WHERE mark.merchant = new.merchant AND mark.currency = new.currency AND mark.number < new.number
               ORDER BY mark.number DESC LIMIT 1), 0) END,
           place, id, merchant, currency, kind, source
    FROM (
        SELECT at_ms, number, sign * amount AS amount, pending + available AS net, sign * tax AS tax, hold_days,
               pending <> 0 AS held, place, 'txn_' || split_part(source, '_', -1) || ending AS id,
               merchant, currency, kind, source
        FROM facts WHERE sign IS NOT NULL
        UNION ALL
        SELECT at_ms, number, net, net, 0, 0, held, CASE WHEN held THEN -place ELSE place END,
               'txn_' || left(encode(sha256(convert_to(concat_ws(' ', event_id, merchant, currency, held), 'UTF8')), 'hex'), 24),
               merchant, currency, 'adjustment', ''
        FROM (SELECT *, true AS held, pending AS net FROM facts UNION ALL SELECT *, false, available FROM facts) AS sides
        WHERE sign IS NULL AND net <> 0 AND kind <> 'funds_released'
    ) AS new;
END $$;

CREATE FUNCTION project_releases(low bigint, high bigint) RETURNS void LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    release record;
BEGIN
    FOR release IN
        SELECT number, at_ms, merchant, currency, covers, coalesce((
            SELECT mark.number FROM payout_marks AS mark
            WHERE mark.merchant = posted.merchant AND mark.currency = posted.currency AND mark.number < posted.number
            ORDER BY mark.number DESC LIMIT 1), 0) AS cycle
        FROM transactions AS posted WHERE number BETWEEN low AND high AND kind = 'funds_released' ORDER BY number
    LOOP
        -- Only the first condition can use an index.
        UPDATE lines SET cycle = release.cycle, available_ms = release.at_ms
        WHERE id = ANY (ARRAY(SELECT 'txn_' || split_part(string_to_table(release.covers, ' '), '_', -1)))
          AND cycle IS NULL AND number + 0 < release.number
          AND (merchant, currency) IS NOT DISTINCT FROM (release.merchant, release.currency);
    END LOOP;
END $$;

CREATE FUNCTION project(version integer) RETURNS void LANGUAGE plpgsql
SET search_path = public, pg_temp SET plan_cache_mode = force_custom_plan SET enable_seqscan = off SET jit = off AS $$
DECLARE
    low bigint; high bigint; first_day date; last_day date; pays boolean; releases boolean;
BEGIN
    PERFORM set_config('search_path', format('projections_%s, public, pg_temp', version), true);
    SELECT through + 1 INTO STRICT low FROM progress FOR UPDATE;
    SELECT max(number), min(period), max(period), bool_or(kind = 'payout_instructed'), bool_or(kind = 'funds_released')
    INTO high, first_day, last_day, pays, releases FROM transactions WHERE number >= low;
    IF high IS NULL THEN
        RETURN;
    END IF;
    IF pays THEN
        INSERT INTO payout_marks SELECT merchant, currency, number, source FROM transactions
        WHERE number BETWEEN low AND high AND kind = 'payout_instructed';
    END IF;
    PERFORM project_entries(low, high, first_day, last_day);
    IF releases THEN
        PERFORM project_releases(low, high);
    END IF;
    UPDATE progress SET through = high;
END $$;

-- For the poster, which holds the second of hold_term's locks, and so keeps a swap away.
CREATE FUNCTION keep_projections() RETURNS void LANGUAGE sql SECURITY DEFINER SET search_path = public, pg_temp AS $$
    SELECT project(live) FROM projection_version;
$$;

-- The session that has this lock is the one builder. It keeps it until it ends.
CREATE FUNCTION become_builder() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT pg_try_advisory_lock(7411030, 1) THEN
        RAISE object_in_use USING MESSAGE = 'the projections are being rebuilt already';
    END IF;
END $$;

CREATE FUNCTION drop_projection_build() RETURNS integer LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp SET client_min_messages = warning AS $$
DECLARE
    version integer;
BEGIN
    PERFORM become_builder();
    SELECT live + 1 INTO STRICT version FROM projection_version;
    EXECUTE format('DROP SCHEMA IF EXISTS projections_%s CASCADE', version);
    RETURN version;
END $$;

CREATE FUNCTION begin_projection_build() RETURNS integer LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp AS $$
DECLARE
    version integer := drop_projection_build();
BEGIN
    PERFORM create_projections(version);
    EXECUTE format('GRANT USAGE ON SCHEMA projections_%1$s TO %2$I;
                    GRANT SELECT, INSERT, UPDATE ON ALL TABLES IN SCHEMA projections_%1$s TO %2$I', version, session_user);
    RETURN version;
END $$;

-- One statement, so that a builder which stalls cannot keep the poster waiting. It gives up quickly behind a reader.
CREATE FUNCTION swap_projections() RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp SET client_min_messages = warning AS $$
DECLARE
    old integer;
BEGIN
    PERFORM become_builder();
    SELECT live INTO STRICT old FROM projection_version;
    SET LOCAL lock_timeout = '2s';
    PERFORM pg_advisory_xact_lock(7411020, 2);
    SET LOCAL lock_timeout = '500ms';
    PERFORM project(old + 1), show_projections(old + 1);
    EXECUTE format('REVOKE ALL ON ALL TABLES IN SCHEMA projections_%1$s FROM %2$I;
                    DROP SCHEMA projections_%3$s CASCADE', old + 1, session_user, old);
    RETURN (SELECT coalesce(max(number), 0) FROM transactions);
END $$;

REVOKE ALL ON FUNCTION create_projections, show_projections, project_entries, project_releases, project, keep_projections,
    become_builder, drop_projection_build, begin_projection_build, swap_projections FROM PUBLIC;
GRANT EXECUTE ON FUNCTION keep_projections, drop_projection_build, begin_projection_build, swap_projections TO :runtime;
GRANT SELECT ON merchant_balances, merchant_payout_marks, merchant_lines TO :runtime, :reader;
GRANT SELECT ON projection_version, projection_comparisons TO :runtime;
GRANT INSERT ON projection_comparisons TO :runtime;
