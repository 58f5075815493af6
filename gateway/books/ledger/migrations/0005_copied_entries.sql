-- COPY logs a page of rows as one record, but not into a partitioned table whose trigger reads the added rows. So the
-- poster copies into each class's partition. No one statement then holds a whole transaction, and entries are checked
-- at the commit: every statement that adds some notes where they lie, and each note brings on the check. Asking for
-- the check early passes nothing by, since a later statement leaves a new note.

-- No row outlives its database transaction, and only the two functions below write here.
CREATE UNLOGGED TABLE unchecked_entries (
    xid xid8 NOT NULL DEFAULT pg_current_xact_id(),
    low bigint NOT NULL,
    high bigint NOT NULL,
    period date NOT NULL
);
CREATE INDEX ON unchecked_entries (xid);  -- dead rows pile up while a backup runs

CREATE FUNCTION note_entries() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp SET jit = off AS $$
BEGIN
    INSERT INTO unchecked_entries (low, high, period) SELECT min(number), max(number), period FROM added GROUP BY period;
    RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER checked AFTER INSERT ON entries REFERENCING NEW TABLE AS added EXECUTE FUNCTION note_entries();

CREATE FUNCTION check_entries_between(day date, low bigint, high bigint) RETURNS void LANGUAGE plpgsql
SET search_path = public, pg_temp SET plan_cache_mode = force_custom_plan SET enable_seqscan = off SET jit = off
SET work_mem = '32MB' AS $$
DECLARE
    unbalanced bigint; stray bigint; unknown text;
BEGIN
    WITH added AS MATERIALIZED (
        SELECT number, currency, amount, account, class, holder = '' AS is_ours
        FROM all_entries WHERE period = day AND number BETWEEN low AND high
    ), sums AS MATERIALIZED (SELECT number, sum(amount) FROM added GROUP BY number, currency)
    SELECT (SELECT min(number) FROM sums WHERE sum <> 0), (
        SELECT number FROM (
            SELECT number FROM sums
            EXCEPT SELECT number FROM transactions WHERE number BETWEEN low AND high AND period = day
              AND run = ANY (ARRAY(SELECT run FROM journal WHERE xid = pg_current_xact_id() AND written_at = now()))
        ) AS strays LIMIT 1), (
        SELECT account FROM (
            SELECT account, class, is_ours FROM added
            EXCEPT SELECT name, class, kept_for = 'platform' FROM accounts WHERE open
        ) AS strangers LIMIT 1)
    INTO unbalanced, stray, unknown;
    IF unbalanced IS NOT NULL THEN
        RAISE check_violation USING MESSAGE = format('transaction %s does not sum to zero in each currency', unbalanced);
    END IF;
    IF stray IS NOT NULL THEN
        RAISE check_violation USING MESSAGE = format('entries must be written with their transaction, %s, and in its period', stray);
    END IF;
    IF unknown IS NOT NULL THEN
        RAISE check_violation USING MESSAGE = format('%s is not an open account of that class and holder', unknown);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION check_entries() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    span record;
BEGIN
    FOR span IN
        WITH notes AS (DELETE FROM unchecked_entries WHERE xid = pg_current_xact_id() RETURNING *)
        SELECT period, min(low) AS low, max(high) AS high FROM notes GROUP BY period
    LOOP
        PERFORM check_entries_between(span.period, span.low, span.high);
    END LOOP;
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER entries_checked AFTER INSERT ON unchecked_entries INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION check_entries();

-- Attaching, unlike CREATE ... PARTITION OF, neither waits for the ledger's readers and writers nor holds them up.
CREATE OR REPLACE FUNCTION open_period(day date) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp AS $$
DECLARE
    whole text := 'entries_' || to_char(day, 'YYYYMMDD');
    class text;
    writer regrole;
BEGIN
    INSERT INTO periods VALUES (day) ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    -- A statement fires only the triggers of the table that it names, so each partition has its own.
    EXECUTE format('CREATE TABLE partitions.%1$I (LIKE entries INCLUDING CONSTRAINTS) PARTITION BY LIST (class);
                    CREATE TRIGGER append_only BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON partitions.%1$I
                        EXECUTE FUNCTION refuse_change()', whole);
    FOREACH class IN ARRAY ARRAY['asset', 'liability', 'equity', 'revenue', 'expense'] LOOP
        EXECUTE format('CREATE TABLE partitions.%1$I PARTITION OF partitions.%2$I FOR VALUES IN (%3$L);
                        CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON partitions.%1$I
                            EXECUTE FUNCTION refuse_change();
                        CREATE TRIGGER checked AFTER INSERT ON partitions.%1$I REFERENCING NEW TABLE AS added
                            EXECUTE FUNCTION note_entries()', whole || '_' || class, whole, class);
        FOR writer IN
            SELECT grantee FROM pg_class, aclexplode(relacl) WHERE oid = 'entries'::regclass AND privilege_type = 'INSERT'
        LOOP
            EXECUTE format('GRANT INSERT ON partitions.%I TO %s', whole || '_' || class, writer);
        END LOOP;
    END LOOP;
    EXECUTE format('ALTER TABLE entries ATTACH PARTITION partitions.%I FOR VALUES FROM (%L) TO (%L)', whole, day, day + 1);
END $$;

-- With a class after it, the table to copy into. NULL for a day that the first release opened, whose partitions take
-- rows only through `entries`.
CREATE FUNCTION entry_partition_prefix(day date) RETURNS text LANGUAGE plpgsql STABLE SET search_path = public, pg_temp AS $$
DECLARE
    prefix text := 'partitions.entries_' || to_char(day, 'YYYYMMDD') || '_';
BEGIN
    RETURN (SELECT prefix FROM pg_trigger WHERE tgrelid = to_regclass(prefix || 'asset') AND tgname = 'checked');
END $$;

REVOKE ALL ON FUNCTION note_entries, check_entries, check_entries_between FROM PUBLIC;
GRANT USAGE ON SCHEMA partitions TO :runtime;
