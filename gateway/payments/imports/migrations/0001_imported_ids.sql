-- The id that each imported customer and payment method had before. It is also in the object's first record.
-- A row stays when its object is removed, so that no later import can bring that back.
CREATE TABLE imported_ids (
    old_key text COLLATE "C" PRIMARY KEY,  -- the merchant and the old id
    id text COLLATE "C" NOT NULL
);
CREATE TYPE imported_ids_row AS (old_key text, id text);
GRANT SELECT, INSERT ON imported_ids TO :runtime;
