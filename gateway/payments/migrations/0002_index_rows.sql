-- An object is read from the log. Its row here holds only what a list, a timer or a constraint needs, and is written
-- only when that changes. Older rows keep their `body` and an intent's amounts, which nothing reads.
--
--   intents.status       is kept up only while the intent has an order or an inquiry timer
--   operations.state     says only whether it is 'failed'
--   operations.captured  is kept up only while the attempt has refunds
ALTER TABLE intents
    ALTER body DROP NOT NULL, ALTER status DROP NOT NULL, ALTER amount DROP NOT NULL, ALTER amount_received DROP NOT NULL;
ALTER TABLE operations ALTER body DROP NOT NULL, RESET (fillfactor);
ALTER TABLE disputes ALTER body DROP NOT NULL;
ALTER TABLE customers ALTER body DROP NOT NULL;
ALTER TABLE payment_methods ALTER body DROP NOT NULL;

-- The versions that were committed with a call to a provider about to be made, many to a row. An outcome's commit
-- leaves this table alone: once the deadline has passed, the resolver looks for those that have no later version.
CREATE TABLE calls_in_flight (
    due_real_ms bigint NOT NULL,
    intents text[] STORAGE EXTERNAL COLLATE "C" NOT NULL,
    seqs integer[] STORAGE EXTERNAL NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);
CREATE INDEX calls_in_flight_due ON calls_in_flight (due_real_ms);
CREATE VIEW unanswered_calls AS
SELECT intent FROM calls_in_flight, unnest(intents, seqs) AS call (intent, seq)
WHERE (SELECT true FROM log WHERE object_id = call.intent AND log.seq = call.seq + 1) IS NULL;
GRANT SELECT, INSERT, UPDATE, DELETE ON calls_in_flight TO :runtime;  -- UPDATE is for locking rows
GRANT SELECT ON unanswered_calls TO :runtime;

-- Only the open payments are read, by the timers' index.
SET LOCAL enable_seqscan = off;
WITH in_flight AS (
    UPDATE intents SET pending_since_ms = NULL, inquire_at_ms = NULL
    WHERE inquire_at_ms IS NOT NULL
      AND (SELECT true FROM operations WHERE intent = intents.id AND state IN ('unknown', 'waiting') LIMIT 1) IS NULL
    RETURNING id
)
INSERT INTO calls_in_flight
SELECT 0, ARRAY[id], ARRAY[(SELECT max(seq) FROM log WHERE object_id = in_flight.id)] FROM in_flight;
SET LOCAL enable_seqscan TO DEFAULT;

-- These tables are reached by their keys, so a sample of 3,000 rows tells the planner enough. The usual 30,000 take
-- half a second of CPU from the payments, as often as once a minute.
DO $$
DECLARE
    col record;
BEGIN
    FOR col IN SELECT attrelid::regclass AS relation, attname FROM pg_attribute
               WHERE attrelid = ANY('{log,intents,operations,idempotency_keys,calls_in_flight}'::regclass[])
                 AND attnum > 0 AND NOT attisdropped LOOP
        EXECUTE format('ALTER TABLE %s ALTER %I SET STATISTICS 10', col.relation, col.attname);
    END LOOP;
END $$;

DROP TYPE log_row, intents_row, operations_row, disputes_row, customers_row, payment_methods_row;
CREATE TYPE log_row AS (
    object_id text, seq integer, packed bytea, parts_in integer[], collections boolean, follows_stored boolean
);
CREATE TYPE calls_in_flight_row AS (due_real_ms bigint, intents text, seqs text);
CREATE TYPE intents_row AS (
    merchant text, id text, status text, customer text, order_key text,
    pending_since_ms bigint, inquire_at_ms bigint, expire_at_ms bigint
);
CREATE TYPE operations_row AS (
    id text, merchant text, intent text, kind text, state text, amount bigint, captured bigint, live_attempt boolean,
    attempt text, customer text, prepared text
);
CREATE TYPE disputes_row AS (id text, merchant text, intent text);
CREATE TYPE customers_row AS (id text, merchant text, email_key text);
CREATE TYPE payment_methods_row AS (id text, merchant text, customer text);
