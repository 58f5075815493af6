-- After a restore, an account's record may be older than what the host has sent, so nobody is chased on it.
CREATE TABLE restores (
    number integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    after_entry bigint NOT NULL  -- later ingestion entries came after it
);
ALTER TABLE instalments ADD after_restore integer;  -- the last one before it was set
ALTER TABLE search_indexes ADD is_ahead boolean NOT NULL DEFAULT false;  -- it may hold decisions that were lost

CREATE FUNCTION note_restore() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO restores (after_entry) SELECT last_entry FROM segmentation_head;
    UPDATE search_indexes SET is_ahead = true;
    RETURN NULL;
END $$;
CREATE TRIGGER restored AFTER INSERT ON lost_runs FOR EACH ROW EXECUTE FUNCTION note_restore();

GRANT SELECT ON restores TO :runtime;
