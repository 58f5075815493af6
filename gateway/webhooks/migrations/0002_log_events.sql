-- Events that are rendered from a record of this shard's log, which tells their merchant and their object.
-- `events` has those that carry their own object, and all that were recorded before this table existed.
-- With a ninth column, each row's header would take eight more bytes.
CREATE TABLE log_events (
    micros bigint PRIMARY KEY,  -- with `entropy` and the shard's number, the event's id
    entropy bigint NOT NULL,
    position bigint NOT NULL,   -- of the record
    list bigint NOT NULL,       -- the merchant's number times 256, plus the type's code
    seq integer NOT NULL,
    ordinal smallint NOT NULL,  -- among the record's events
    endpoints smallint NOT NULL,
    extra json                  -- only what the record lacks
);
-- A record's events are added together, one after another. So the first stands for them all, and leads to the rest.
CREATE UNIQUE INDEX log_events_once ON log_events (position) WHERE ordinal = 0;
-- The condition is always true. It keeps the planner from walking this index for a look-up by id.
CREATE INDEX log_events_listed ON log_events (list, micros) WHERE seq > 0;

-- A merchant's number is the microsecond of its first row in `log_events`, so no two merchants share one.
CREATE TABLE event_merchants (
    number bigint NOT NULL,
    merchant text COLLATE "C" PRIMARY KEY
);

GRANT SELECT, INSERT ON log_events, event_merchants TO :runtime;
