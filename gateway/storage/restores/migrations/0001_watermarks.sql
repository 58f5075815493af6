-- This store's own runs. The one with the highest number is the present one.
CREATE TABLE store_runs (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id uuid NOT NULL UNIQUE DEFAULT gen_random_uuid(),
    copy text NOT NULL,            -- a dump that is restored anywhere gets another. A snapshot or a standby does not
    started timestamptz NOT NULL,  -- its server
    reached_ms bigint NOT NULL DEFAULT 0
);

-- The other stores' runs, of which this store is a witness.
CREATE TABLE watermarks (store text, run uuid, reached_ms bigint NOT NULL, PRIMARY KEY (store, run));

-- What this store is known to lack. It is closed while any row has no approval.
CREATE TABLE lost_runs (
    run uuid PRIMARY KEY,
    cause text NOT NULL,
    kept_ms bigint NOT NULL,  -- it has all that was committed before this time
    seen_ms bigint NOT NULL,  -- and lacks some of what came between then and this one, or soon after
    noticed_ms bigint NOT NULL DEFAULT extract(epoch FROM clock_timestamp()) * 1000,
    approval json
);

CREATE FUNCTION store_copy() RETURNS text LANGUAGE sql STABLE SET search_path = public, pg_temp AS $$
    SELECT concat_ws('/', system_identifier, (SELECT oid FROM pg_database WHERE datname = current_database()),
                     'store_runs'::regclass::oid)
    FROM pg_control_system()
$$;

CREATE FUNCTION runs_behind(runs uuid[], reached bigint[]) RETURNS TABLE (run uuid, seen_ms bigint)
LANGUAGE sql STABLE SET search_path = public, pg_temp AS $$
    SELECT seen.* FROM unnest(runs, reached) AS seen (run, ms)
    WHERE seen.ms > coalesce((SELECT reached_ms FROM store_runs WHERE id = seen.run), 0)
      AND NOT EXISTS (SELECT FROM lost_runs WHERE lost_runs.run = seen.run)
$$;

-- Compares this store with what the witnesses have seen of it. It writes only if a run has begun or been lost.
CREATE FUNCTION check_runs(runs uuid[], reached bigint[], OUT lineage text, OUT present text, OUT closed_ms bigint)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
DECLARE
    latest store_runs;
BEGIN
    SELECT * INTO latest FROM store_runs ORDER BY number DESC LIMIT 1;
    IF (latest.copy, latest.started) IS DISTINCT FROM (store_copy(), pg_postmaster_start_time())
       OR EXISTS (SELECT FROM runs_behind(runs, reached)) THEN
        LOCK TABLE store_runs IN SHARE ROW EXCLUSIVE MODE;
        SELECT * INTO latest FROM store_runs ORDER BY number DESC LIMIT 1;
        INSERT INTO lost_runs (run, cause, kept_ms, seen_ms)
        SELECT behind.run, 'a witness has seen it further on',
               (SELECT coalesce(max(reached_ms), 0) FROM store_runs WHERE reached_ms < behind.seen_ms), behind.seen_ms
        FROM runs_behind(runs, reached) AS behind;
        -- The witnesses may have come back from the same backup, so a dump needs none.
        IF latest.copy <> store_copy() THEN
            PERFORM close_store(gen_random_uuid(), 'it was restored from a dump', latest.number + 1);
        END IF;
        IF (latest.copy, latest.started) IS DISTINCT FROM (store_copy(), pg_postmaster_start_time())
           OR EXISTS (SELECT FROM lost_runs WHERE run = latest.id) THEN
            INSERT INTO store_runs (copy, started) VALUES (store_copy(), pg_postmaster_start_time())
            RETURNING * INTO latest;
        END IF;
    END IF;
    SELECT id INTO lineage FROM store_runs ORDER BY number LIMIT 1;
    present := latest.id;
    SELECT min(noticed_ms) INTO closed_ms FROM lost_runs WHERE approval IS NULL;
END $$;

-- For a loss that shows in another way. The same `loss` closes the store only once.
CREATE FUNCTION close_store(loss uuid, cause text, before_run bigint DEFAULT NULL) RETURNS void
LANGUAGE sql SECURITY DEFINER SET search_path = public, pg_temp AS $$
    INSERT INTO lost_runs (run, cause, kept_ms, seen_ms)
    SELECT loss, cause, coalesce(max(reached_ms), 0), extract(epoch FROM clock_timestamp()) * 1000 FROM store_runs
    WHERE number < coalesce(before_run, (SELECT max(number) FROM store_runs))
    ON CONFLICT DO NOTHING
$$;

-- A closed store's watermark stays put. So a copy that is opened beside the real store cannot make that look behind.
-- So does that of a run which has ended, or a caller that slept through a restore would hide it.
CREATE FUNCTION raise_watermark(run uuid) RETURNS bigint
LANGUAGE sql SECURITY DEFINER SET search_path = public, pg_temp AS $$
    UPDATE store_runs SET reached_ms = greatest(reached_ms + 1, extract(epoch FROM clock_timestamp()) * 1000)
    WHERE id = run AND started = pg_postmaster_start_time() AND NOT EXISTS (SELECT FROM lost_runs WHERE approval IS NULL)
    RETURNING reached_ms
$$;

CREATE FUNCTION exchange_watermarks(stores text[], runs uuid[], reached bigint[]) RETURNS SETOF watermarks
LANGUAGE sql SECURITY DEFINER SET search_path = public, pg_temp AS $$
    INSERT INTO watermarks SELECT * FROM unnest(stores, runs, reached) AS seen (store, run, ms)
    WHERE ms > coalesce((SELECT reached_ms FROM watermarks WHERE (store, run) = (seen.store, seen.run)), 0)
    ORDER BY store, run
    ON CONFLICT (store, run) DO UPDATE SET reached_ms = greatest(watermarks.reached_ms, excluded.reached_ms);
    TABLE watermarks;
$$;

REVOKE ALL ON FUNCTION check_runs, close_store, raise_watermark, exchange_watermarks FROM PUBLIC;
GRANT EXECUTE ON FUNCTION check_runs, close_store, raise_watermark, exchange_watermarks TO :runtime;
GRANT SELECT ON lost_runs TO PUBLIC;
GRANT UPDATE (approval) ON lost_runs TO :runtime;
GRANT SELECT ON store_runs, watermarks TO :runtime;  -- for `audit`, which searches every table
