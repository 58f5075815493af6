-- A publishable key's scope is granted and withdrawn in place, and a restore must not undo a withdrawal.
GRANT UPDATE (scopes) ON credentials TO :runtime;

DROP TRIGGER recorded ON credentials;
CREATE TRIGGER recorded AFTER INSERT OR UPDATE ON credentials FOR EACH ROW
    EXECUTE FUNCTION record_change('key', 'id', 'merchant', 'expires_ms', 'revoked', 'scopes');
