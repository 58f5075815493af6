-- What a restore of this store must not undo. A key's hash is not copied, so no other store can bring a key in.
CREATE TRIGGER recorded AFTER INSERT OR UPDATE ON merchants FOR EACH ROW
    EXECUTE FUNCTION record_change('merchant', 'id', 'shard', 'name', 'terms');
CREATE TRIGGER recorded AFTER INSERT OR UPDATE ON credentials FOR EACH ROW
    EXECUTE FUNCTION record_change('key', 'id', 'merchant', 'expires_ms', 'revoked');
