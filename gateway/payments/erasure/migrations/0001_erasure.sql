-- Payment methods that can never be used again. A row stays, to say when its card left the vault.
CREATE TABLE retired_methods (
    erased_ms bigint,
    id text COLLATE "C" PRIMARY KEY
);
CREATE INDEX retired_methods_waiting ON retired_methods (id) WHERE erased_ms IS NULL;

-- One row. Each method is looked at once, in the order of ids, when it has become too old to be saved.
CREATE TABLE methods_reviewed (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    through text COLLATE "C" NOT NULL DEFAULT ''
);
INSERT INTO methods_reviewed DEFAULT VALUES;

CREATE FUNCTION retire_method() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO retired_methods (id) VALUES (NEW.id) ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;
CREATE TRIGGER detached AFTER UPDATE ON payment_methods
    FOR EACH ROW WHEN (OLD.customer IS NOT NULL AND NEW.customer IS NULL) EXECUTE FUNCTION retire_method();

CREATE FUNCTION retire_customers_methods() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO retired_methods (id) SELECT id FROM payment_methods WHERE customer = NEW.id ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;
CREATE TRIGGER deleted AFTER UPDATE ON customers
    FOR EACH ROW WHEN (OLD.merchant IS NOT NULL AND NEW.merchant IS NULL) EXECUTE FUNCTION retire_customers_methods();

GRANT SELECT, INSERT, UPDATE (erased_ms) ON retired_methods TO :runtime;
GRANT SELECT, UPDATE (through) ON methods_reviewed TO :runtime;
