-- A restore of this shard must not make a detached card, or a deleted customer's, chargeable again.
CREATE TRIGGER recorded AFTER UPDATE ON payment_methods FOR EACH ROW
    WHEN (OLD.customer IS NOT NULL AND NEW.customer IS NULL) EXECUTE FUNCTION record_change('detachment', 'id');

-- The cards are named, because a restored shard may not know that they were this customer's.
CREATE FUNCTION record_deletion() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO changes (kind, subject, state)
    VALUES ('deletion', NEW.id, to_json(ARRAY(SELECT id FROM payment_methods WHERE customer = NEW.id)));
    RETURN NULL;
END $$;
CREATE TRIGGER recorded AFTER UPDATE ON customers FOR EACH ROW
    WHEN (OLD.merchant IS NOT NULL AND NEW.merchant IS NULL) EXECUTE FUNCTION record_deletion();

-- The vault's losses after which this shard's retired cards have been erased again.
CREATE TABLE vault_losses (id text PRIMARY KEY);
GRANT SELECT, INSERT ON vault_losses TO :runtime;
