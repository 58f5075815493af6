-- If a restore set a sandbox's clock back, what had expired would work again.
CREATE TRIGGER recorded AFTER UPDATE ON business_clock FOR EACH ROW
    EXECUTE FUNCTION record_change('clock', 'singleton', 'offset_ms');
