"""Damages a log's record as a bad disk might, and afterwards repairs it as if from a backup."""

import contextlib

from gateway.core.settings import Store
from gateway.storage.database import Database

_READ = "SELECT record, packed, (SELECT collections FROM records WHERE position = log.position) FROM log WHERE {}"
_WRITE = "UPDATE log SET record = $3::text::json, packed = $4, collections = $5 WHERE {}"
_WHICH = "object_id = $1 AND seq = $2"


@contextlib.asynccontextmanager
async def damaged(store, schema, record):
    key = record.subject.id, record.subject.seq
    async with Database(Store(store.owner_url), schema) as owner:
        await owner.fetch("ALTER TABLE log DISABLE TRIGGER USER")
        [(text, packed, is_instalment)] = await owner.fetch(_READ.format(_WHICH), *key)
        await owner.fetch(_WRITE.format(_WHICH), *key, "[]", None, is_instalment)
        yield
        await owner.fetch(_WRITE.format(_WHICH), *key, text and text.decode(), packed, is_instalment)
