-- The books are closed as any store is, by the rows of lost_runs. `restores` now gives each of them its business time.
INSERT INTO lost_runs (run, cause, kept_ms, seen_ms, noticed_ms, approval)
SELECT id, 'it was restored, or a standby was promoted', 0, noticed_ms, noticed_ms, (
    SELECT evidence FROM approvals WHERE done AND (
        kind = 'books.nothing_lost' AND strpos(evidence->>'content', replace(id::text, '-', '')) > 0
        OR kind = 'books.resumption' AND EXISTS (
            SELECT FROM restores later
            WHERE later.number >= restores.number AND strpos(evidence->>'content', replace(later.id::text, '-', '')) > 0))
    LIMIT 1)
FROM restores WHERE number > 1;

CREATE OR REPLACE FUNCTION note_restore(now_ms bigint, declared boolean) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = public, pg_temp AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(7411060, 3);
    IF declared THEN
        PERFORM close_store(gen_random_uuid(), 'an operator declared it restored');
    -- A standby can lack a commit that no witness has heard of yet, so a new timeline is enough.
    ELSIF this_copy() <> (SELECT copy FROM restores ORDER BY number DESC LIMIT 1)
          AND NOT EXISTS (SELECT run FROM lost_runs EXCEPT SELECT id FROM restores) THEN
        PERFORM close_store(gen_random_uuid(), 'it was restored, or a standby was promoted');
    END IF;
    -- Never dated back, which would shorten the wait for the bank.
    INSERT INTO restores (id, copy, noticed_ms)
    SELECT run, this_copy(),
           greatest(now_ms, (SELECT max(noticed_ms) FROM restores), (extract(epoch FROM now()) * 1000)::bigint)
    FROM lost_runs WHERE run NOT IN (SELECT id FROM restores) ORDER BY lost_runs.noticed_ms, run;
    RETURN FOUND;
END $$;

-- The instruction files that were put back from their receipts, each after the restore that lost it.
CREATE TABLE recovered_files (
    file text COLLATE "C" PRIMARY KEY,
    restore bigint NOT NULL REFERENCES restores,
    receipt json NOT NULL
);
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON recovered_files EXECUTE FUNCTION refuse_change();
GRANT SELECT, INSERT ON recovered_files TO :runtime;
