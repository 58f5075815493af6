-- A shard's new records are in `packed`. Its older ones, and all of the books', are JSON in `record`.
ALTER TABLE log
    ALTER record DROP NOT NULL,
    ADD packed bytea,
    ADD parts_in integer[],   -- the seqs of the earlier records that hold the payment's other operations and disputes
    ADD collections boolean,  -- true if its intent pays a lender's instalment
    ADD CHECK ((record IS NULL) <> (packed IS NULL)) NOT VALID;

CREATE VIEW records AS
SELECT position, object_id, seq, coalesce(packed, textsend(record::text)) AS record,
       coalesce(collections, strpos(record::text, '"collections"') > 0, false) AS collections
FROM log;
GRANT SELECT ON records TO :runtime;

-- An earlier release would pass over packed records without seeing them, so it must refuse this store.
UPDATE installation SET store = store || ' for releases with 0002_packed_records.sql';
