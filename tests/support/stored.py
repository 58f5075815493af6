"""What a running stack's shard holds of one object, as plain JSON, and a way for its owner to forge that."""

import json

from gateway.core.ids import shard_of
from gateway.events.compression import pack, unpack


def records(stack, *object_ids):
    """The objects are one merchant's."""
    sql = "SELECT record FROM records WHERE object_id = ANY($1::text[]) ORDER BY object_id, seq"
    return [json.loads(unpack(record)) for (record,) in stack.sql(shard_of(object_ids[0]), sql, object_ids)]


def operations(stack, *intent_ids):
    """The last version of each, by id."""
    return {each["id"]: each for record in records(stack, *intent_ids) for each in record.get("operations", ())}


def attempt(stack, intent):
    return operations(stack, intent.id)[intent.latest_charge]


def method(stack, method_id):
    return records(stack, method_id)[-1]["subject"]


def forge(stack, object_id, edit):
    """Rewrites an object's records with `edit(records)`."""
    forged = records(stack, object_id)
    edit(forged)
    sql = "UPDATE log SET packed = $3 WHERE object_id = $1 AND seq = $2"
    for seq, record in enumerate(forged, 1):
        stack.sql(shard_of(object_id), sql, object_id, seq, pack(record), owner=True)
