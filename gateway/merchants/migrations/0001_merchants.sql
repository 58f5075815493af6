-- Every change takes the next revision under one row lock, so revisions commit in order and a process can keep
-- its cache current by asking for what is above the last one that it saw.
CREATE TABLE directory_revision (latest bigint NOT NULL);
INSERT INTO directory_revision VALUES (0);

CREATE FUNCTION take_revision() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE directory_revision SET latest = latest + 1 RETURNING latest INTO NEW.revision;
    RETURN NEW;
END $$;

-- `shard` is the shard map. Processes may not change it, so adding a shard moves nobody.
CREATE TABLE merchants (
    id text COLLATE "C" PRIMARY KEY,
    shard smallint NOT NULL CHECK (shard >= 0),
    name text NOT NULL,
    terms json NOT NULL,
    revision bigint NOT NULL UNIQUE
);
CREATE INDEX merchants_shard ON merchants (shard);

CREATE TABLE credentials (
    id text COLLATE "C" PRIMARY KEY,
    merchant text COLLATE "C" NOT NULL REFERENCES merchants,
    kind text NOT NULL CHECK (kind IN ('secret', 'publishable')),
    digest text NOT NULL UNIQUE,
    last4 text NOT NULL,
    scopes text[],
    expires_ms bigint,
    revoked boolean NOT NULL DEFAULT false,
    revision bigint NOT NULL UNIQUE
);
CREATE INDEX credentials_merchant ON credentials (merchant);

CREATE TRIGGER revision BEFORE INSERT OR UPDATE ON merchants FOR EACH ROW EXECUTE FUNCTION take_revision();
CREATE TRIGGER revision BEFORE INSERT OR UPDATE ON credentials FOR EACH ROW EXECUTE FUNCTION take_revision();

GRANT SELECT, UPDATE ON directory_revision TO :runtime;
GRANT SELECT, INSERT, UPDATE (name, terms) ON merchants TO :runtime;
GRANT SELECT, INSERT, UPDATE (expires_ms, revoked) ON credentials TO :runtime;
