"""Carries a shard's log through Kafka, with one topic for each shard, keyed by payment id.

A record keeps its position in the shard, so consumers' checkpoints and the ledger's journal mean the same with Kafka
as without it. Once Kafka has acknowledged a page, the relay stores a receipt in the shard: which positions the page
held, and at which offsets. Consumers read only what a receipt lists. That gives them the shard's order across any
number of partitions, removes duplicates, and shows when Kafka has lost something.

Only `clients` imports confluent-kafka, which is optional.
"""
