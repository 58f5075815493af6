-- Each close, with the cash position and the verdict as they then stood. Its trial balance is in period_totals.
CREATE TABLE closes (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    through date NOT NULL,
    proved boolean NOT NULL,
    scheduled boolean NOT NULL,
    at_ms bigint NOT NULL,
    proof json NOT NULL
);
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON closes EXECUTE FUNCTION refuse_change();

-- The scheduler's payout runs, each with the number of the last statement that had been taken before it.
CREATE TABLE payout_days (day date, statement bigint, PRIMARY KEY (day, statement));

-- Names this copy of the books. A dump restored anywhere has new tables, and recovery from the write-ahead log, like
-- the promotion of a standby, begins a new timeline.
CREATE FUNCTION this_copy() RETURNS text LANGUAGE sql SET search_path FROM CURRENT AS $$
    SELECT concat_ws('/', system_identifier, left(pg_walfile_name(pg_current_wal_lsn()), 8), 'closes'::regclass::oid)
    FROM pg_control_system()
$$;

-- Each copy that the books have been. The first is no restore. No row says that one has ended: a signed approval does.
CREATE TABLE restores (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id uuid NOT NULL DEFAULT gen_random_uuid(),
    copy text NOT NULL,
    noticed_ms bigint NOT NULL
);
INSERT INTO restores (copy, noticed_ms) VALUES (this_copy(), 0);
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON restores EXECUTE FUNCTION refuse_change();

CREATE FUNCTION note_restore(now_ms bigint, declared boolean) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(7411060, 3);
    IF NOT declared AND this_copy() = (SELECT copy FROM restores ORDER BY number DESC LIMIT 1) THEN
        RETURN false;
    END IF;
    -- Never dated back, which would shorten the wait for the bank.
    INSERT INTO restores (copy, noticed_ms)
    SELECT this_copy(), greatest(now_ms, max(noticed_ms), (extract(epoch FROM now()) * 1000)::bigint) FROM restores;
    -- The dispatcher's place in this log is kept in the shards, and may be among the lost positions. The time in
    -- microseconds is past them all, even if this backup has been restored before.
    PERFORM setval(name, greatest(nextval(name), (extract(epoch FROM clock_timestamp()) * 1e6)::bigint))
    FROM pg_get_serial_sequence('log', 'position') AS name;
    RETURN true;
END $$;
REVOKE ALL ON FUNCTION note_restore FROM PUBLIC;

GRANT SELECT, INSERT ON closes, payout_days TO :runtime;
GRANT SELECT ON restores TO :runtime;
GRANT EXECUTE ON FUNCTION note_restore TO :runtime;
