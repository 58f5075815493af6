-- Names this copy of the books. A dump restored anywhere has new tables, and recovery from the write-ahead log, like
-- the promotion of a standby, begins a new timeline.
CREATE FUNCTION this_copy() RETURNS text LANGUAGE sql SET search_path FROM CURRENT AS $$
    SELECT concat_ws('/', system_identifier, left(pg_walfile_name(pg_current_wal_lsn()), 8), 'closes'::regclass::oid)
    FROM pg_control_system()
$$;

-- Each copy that the books have been. The first is no restore.
CREATE TABLE restores (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    copy text NOT NULL,
    noticed_ms bigint NOT NULL,
    ended text  -- 'proved', or the proposal by which two operators said that nothing was lost
);
INSERT INTO restores (copy, noticed_ms, ended) VALUES (this_copy(), 0, 'proved');

CREATE FUNCTION note_restore(now_ms bigint, declared boolean) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(7411060, 3);
    IF NOT declared AND this_copy() = (SELECT copy FROM restores ORDER BY number DESC LIMIT 1) THEN
        RETURN false;
    END IF;
    INSERT INTO restores (copy, noticed_ms) VALUES (this_copy(), now_ms);
    -- The dispatcher's place in this log is kept in the shards, and may be among the lost positions. The time in
    -- microseconds is past them all, even if this backup has been restored before.
    PERFORM setval(name, greatest(nextval(name), (extract(epoch FROM clock_timestamp()) * 1e6)::bigint))
    FROM pg_get_serial_sequence('log', 'position') AS name;
    RETURN true;
END $$;
REVOKE ALL ON FUNCTION note_restore FROM PUBLIC;

GRANT EXECUTE ON FUNCTION note_restore TO :runtime;
GRANT SELECT, UPDATE (ended) ON restores TO :runtime;
