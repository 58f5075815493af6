-- For a shard's recovery, which must not take a hold for a payment, nor let a lost request or order be paid again.
-- None is null, since a row with a null has a longer header.
ALTER TABLE settlement_items
    ADD hold_amount bigint NOT NULL DEFAULT 0,     -- what a charge with manual capture authorized
    ADD key_digest bytea NOT NULL DEFAULT '',      -- of the idempotency key of the request that made it
    ADD order_reference text NOT NULL DEFAULT '';  -- of a charge
