-- Deliveries whose last retry failed, until a resend succeeds. With `deliveries`, all that an endpoint has not had.
CREATE TABLE abandoned_deliveries (
    endpoint text COLLATE "C" NOT NULL,
    event text COLLATE "C" NOT NULL,
    PRIMARY KEY (endpoint, event)
);

GRANT SELECT, INSERT, DELETE ON abandoned_deliveries TO :runtime;
