"""A shard's log, carried through Kafka: one topic for each shard, keyed by payment id.

A record keeps its position in the shard, so consumers' checkpoints and the ledger's journal mean the same with Kafka
as without it. Once Kafka has acknowledged a page, the relay stores a receipt in the shard: which positions it held,
and at which offsets. Consumers take only what a receipt vouches for, which gives them the shard's order across any
number of partitions, no duplicates, and certainty when something is missing.

Only `clients` imports confluent-kafka, which is optional.
"""
