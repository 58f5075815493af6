-- A period's life: opened, closed, totalled, archived. These run as the owner, so the poster's role needs no right to
-- change a table. Each can be repeated.

-- Attaching, unlike CREATE ... PARTITION OF, neither waits for the ledger's readers and writers nor holds them up.
CREATE FUNCTION open_period(day date) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
DECLARE
    whole text := 'entries_' || to_char(day, 'YYYYMMDD');
    class text;
    part text;
BEGIN
    INSERT INTO periods VALUES (day) ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    EXECUTE format('CREATE TABLE partitions.%I (LIKE entries INCLUDING CONSTRAINTS) PARTITION BY LIST (class)', whole);
    FOREACH class IN ARRAY ARRAY['asset', 'liability', 'equity', 'revenue', 'expense'] LOOP
        EXECUTE format('CREATE TABLE partitions.%I PARTITION OF partitions.%I FOR VALUES IN (%L)',
                       whole || '_' || class, whole, class);
    END LOOP;
    -- A statement that names a partition would pass by the checks on entries, and is the only kind that fires these.
    FOR part IN SELECT relid::text FROM pg_partition_tree(format('partitions.%I', whole)::regclass) LOOP
        EXECUTE format('CREATE TRIGGER append_only BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %s
                        EXECUTE FUNCTION refuse_change()', part);
    END LOOP;
    EXECUTE format('ALTER TABLE entries ATTACH PARTITION partitions.%I FOR VALUES FROM (%L) TO (%L)', whole, day, day + 1);
END $$;

CREATE FUNCTION close_through(day date) RETURNS void LANGUAGE sql SECURITY DEFINER
SET search_path = public, pg_temp SET lock_timeout = '2s' AS $$
    SELECT pg_advisory_xact_lock(7411020, 2);
    INSERT INTO closings (through) SELECT day WHERE NOT EXISTS (SELECT FROM closings WHERE through >= day);
$$;

-- Apart from closing, so that the poster does not wait while a whole day is read.
CREATE FUNCTION total_period(day date) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM closings WHERE through >= day) THEN
        RAISE check_violation USING MESSAGE = format('the period %s is not closed', day);
    END IF;
    INSERT INTO totalled_periods VALUES (day) ON CONFLICT DO NOTHING;
    IF FOUND THEN
        EXECUTE 'INSERT INTO period_totals SELECT period, account, holder, currency, sum(amount), count(*)
                 FROM entries WHERE period = $1 GROUP BY 1, 2, 3, 4' USING day;
    END IF;
END $$;

-- Moves the day's tables as they are, and no row is rewritten. The poster queues behind the detaching, so that comes
-- last and gives up quickly.
CREATE FUNCTION archive_period(day date, space text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = public, pg_temp SET lock_timeout = '500ms' AS $$
DECLARE
    whole text := 'entries_' || to_char(day, 'YYYYMMDD');
    parts regclass[];
    part regclass;
    its_index regclass;
BEGIN
    PERFORM total_period(day);
    INSERT INTO archived_periods (period) VALUES (day) ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    parts := ARRAY(SELECT relid FROM pg_partition_tree(format('partitions.%I', whole)::regclass));
    -- With this proved now, attaching need not read the rows while it holds the poster up.
    EXECUTE format('ALTER TABLE partitions.%I ADD CHECK (period >= %L AND period < %L)', whole, day, day + 1);
    FOREACH part IN ARRAY parts LOOP
        IF space IS NOT NULL THEN
            EXECUTE format('ALTER TABLE %s SET TABLESPACE %I', part, space);
            FOR its_index IN SELECT indexrelid FROM pg_index WHERE indrelid = part LOOP
                EXECUTE format('ALTER INDEX %s SET TABLESPACE %I', its_index, space);
            END LOOP;
        END IF;
        EXECUTE format('ALTER TABLE %s SET SCHEMA archive', part);
    END LOOP;
    EXECUTE format('ALTER TABLE entries DETACH PARTITION archive.%I', whole);
    EXECUTE format('ALTER TABLE archive.entries ATTACH PARTITION archive.%I FOR VALUES FROM (%L) TO (%L)', whole, day, day + 1);
END $$;

REVOKE ALL ON FUNCTION open_period, close_through, total_period, archive_period FROM PUBLIC;
GRANT EXECUTE ON FUNCTION open_period, close_through, total_period, archive_period TO :runtime;
