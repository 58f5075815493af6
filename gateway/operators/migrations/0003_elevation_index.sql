CREATE INDEX audit_trail_elevations ON audit_trail (at_ms) WHERE action = 'elevation.begin';
