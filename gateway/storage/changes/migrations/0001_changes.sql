-- This store's own changes, and copies of other stores'. No state holds a secret.
CREATE TABLE changes (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    store text NOT NULL DEFAULT '',  -- whose copy it is. Empty for this store's own
    at_us bigint NOT NULL DEFAULT extract(epoch FROM clock_timestamp()) * 1000000,
    kind text NOT NULL,
    subject text COLLATE "C" NOT NULL,
    state json NOT NULL,  -- of the subject, after the change
    filed boolean NOT NULL DEFAULT false,
    copied boolean NOT NULL DEFAULT false
);
CREATE INDEX changes_time ON changes (store, at_us);
CREATE INDEX changes_subject ON changes (subject, at_us) WHERE store = '';
CREATE INDEX changes_waiting ON changes (filed) WHERE NOT copied;

-- Its arguments are the kind of change, the column that names the row, and the columns to keep.
CREATE FUNCTION record_change() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    changed jsonb := to_jsonb(CASE WHEN TG_OP = 'DELETE' THEN OLD ELSE NEW END);
    kept jsonb := (SELECT coalesce(jsonb_object_agg(name, changed->name), '{}') FROM unnest(TG_ARGV[2:]) AS name);
BEGIN
    IF TG_OP = 'DELETE' THEN
        kept := 'null';
    END IF;
    -- So applying a lost change again records nothing new.
    IF kept IS DISTINCT FROM (SELECT state::jsonb FROM changes
                              WHERE store = '' AND subject = changed->>TG_ARGV[1] AND kind = TG_ARGV[0]
                              ORDER BY at_us DESC LIMIT 1) THEN
        INSERT INTO changes (kind, subject, state) VALUES (TG_ARGV[0], changed->>TG_ARGV[1], kept);
    END IF;
    RETURN NULL;
END $$;

GRANT SELECT, INSERT, UPDATE (filed, copied) ON changes TO :runtime;
