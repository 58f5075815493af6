-- Each close, with the cash position and the verdict as they then stood. Its trial balance is in period_totals.
CREATE TABLE closes (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    through date NOT NULL,
    proved boolean NOT NULL,
    scheduled boolean NOT NULL,
    at_ms bigint NOT NULL,
    proof json NOT NULL
);
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON closes EXECUTE FUNCTION refuse_change();

-- The scheduler's payout runs, each with the number of the last statement that had been taken before it.
CREATE TABLE payout_days (day date, statement bigint, PRIMARY KEY (day, statement));

GRANT SELECT, INSERT ON closes, payout_days TO :runtime;
