"""The digest under which an idempotency key is stored: in a shard, in Redis, and in the settlement index."""

from hashlib import blake2b

DIGEST_BYTES = 16


def idempotency_key_digest(merchant: str, namespace: str, key: str) -> bytes:
    return blake2b(f"{merchant} {namespace} {key}".encode(errors="surrogateescape"), digest_size=DIGEST_BYTES).digest()
