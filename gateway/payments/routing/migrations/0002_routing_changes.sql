-- What a restore of this store must not undo. Attempts name their policies, and are replayed under them.
CREATE TRIGGER recorded AFTER INSERT ON routing_policies FOR EACH ROW
    EXECUTE FUNCTION record_change('policy', 'id', 'body');
CREATE TRIGGER recorded AFTER INSERT ON routing_activations FOR EACH ROW
    EXECUTE FUNCTION record_change('activation', 'proposal', 'policy');
CREATE TRIGGER recorded AFTER INSERT OR DELETE ON routing_drains FOR EACH ROW
    EXECUTE FUNCTION record_change('drain', 'provider');
