-- A restore of this shard must not send events where a merchant has stopped them, or sign them with a retired secret.
-- The URL is left out of the record, since one may hold a token.
CREATE FUNCTION record_endpoint_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO changes (kind, subject, state)
    VALUES ('endpoint', NEW.id, json_build_object(
        'merchant', OLD.merchant, 'deleted', NEW.merchant IS NULL,
        'key_id', NEW.body -> 'key_id', 'generation', coalesce(NEW.body -> 'generation', '1')));
    RETURN NULL;
END $$;
CREATE TRIGGER recorded AFTER UPDATE OF body ON webhook_endpoints FOR EACH ROW
    WHEN ((OLD.merchant, OLD.body ->> 'url', OLD.body ->> 'generation', OLD.body ->> 'disabled') IS DISTINCT FROM
          (NEW.merchant, NEW.body ->> 'url', NEW.body ->> 'generation', NEW.body ->> 'disabled'))
    EXECUTE FUNCTION record_endpoint_change();
