-- Each receipt starts where the one before ended, so of two relays that publish the same page only one is believed.
-- The first starts at -1 and is empty: it marks where the log stood when the relay first ran.
CREATE TABLE relay_receipts (
    after bigint NOT NULL UNIQUE,
    through bigint PRIMARY KEY CHECK (through > after),
    records integer NOT NULL,
    spans json NOT NULL
);
GRANT SELECT, INSERT ON relay_receipts TO :runtime;
