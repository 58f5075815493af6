-- Nor must a restore send credentials that a merchant has replaced. Those too are left out of the record.
CREATE OR REPLACE TRIGGER recorded AFTER UPDATE OF body ON webhook_endpoints FOR EACH ROW
    WHEN ((OLD.merchant, OLD.body ->> 'url', OLD.body ->> 'credentials', OLD.body ->> 'generation',
           OLD.body ->> 'disabled') IS DISTINCT FROM
          (NEW.merchant, NEW.body ->> 'url', NEW.body ->> 'credentials', NEW.body ->> 'generation',
           NEW.body ->> 'disabled'))
    EXECUTE FUNCTION record_endpoint_change();
