-- Cards that were entered lately, each with the payment method that the api was about to make for it.
CREATE TABLE recent_entries (
    token text COLLATE "C" PRIMARY KEY,
    method text NOT NULL,
    entered_at timestamptz NOT NULL DEFAULT now()
);
GRANT SELECT, INSERT, DELETE ON recent_entries TO :runtime;
