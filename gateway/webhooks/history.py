"""Reads the log records of a payment, a customer or a payment method, together with the events derived from them."""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter

from msgspec import Struct

from gateway.events.log import LogEntry, decode_entry
from gateway.events.records import PaymentRecord, Record
from gateway.storage.database import Database
from gateway.webhooks.event_ids import PREFIX, shard_number
from gateway.webhooks.event_types import type_in
from gateway.webhooks.objects import decode_extra
from gateway.webhooks.render import object_of
from hotpath import pack_id

_LOG_END = 2**63 - 1

# Events are in the order of their records, and only each record's first is indexed by position.
_RECORDS = f"""
SELECT wanted.id, own.position, record, ARRAY(
    SELECT (micros, entropy, list, seq, extra::text) FROM log_events
    WHERE position = own.position AND micros >= coalesce((
        SELECT micros FROM log_events WHERE ordinal = 0 AND position <= own.position ORDER BY position DESC LIMIT 1
    ), 0) AND micros < coalesce((
        SELECT micros FROM log_events WHERE ordinal = 0 AND position > own.position ORDER BY position LIMIT 1
    ), {_LOG_END})
    ORDER BY micros)
FROM unnest($1::text[]) AS wanted (id), LATERAL (
    SELECT position, record FROM records WHERE object_id = wanted.id AND position + 0 <= $2 ORDER BY seq OFFSET 0) own
"""
_OLDER_EVENTS = """
SELECT owner, id, type, object_id, seq, owner_seq FROM unnest($1::text[]) AS wanted (object), LATERAL (
    SELECT * FROM events WHERE object_id = wanted.object OFFSET 0) AS own
"""


class PastEvent(Struct, frozen=True, gc=False):
    id: str
    type: str
    object_id: str
    seq: int
    record_seq: int


class EventHistory(Struct, frozen=True, gc=False):
    records: list[Record]  # in order
    events: list[PastEvent]  # in no order
    unreadable: list[int]  # the positions of records that are left out, as their events may be


async def histories(shard: Database, owners: Iterable[str], through: int = _LOG_END) -> dict[str, EventHistory]:
    """Up to a position in the log."""
    number, found, object_ids = shard_number(shard), {}, set()
    for owner, rows in groupby(await shard.fetch(_RECORDS, list(owners), through), itemgetter(0)):
        history = found[owner] = EventHistory([], [], [])
        for _, position, stored, events in rows:
            entry = decode_entry(position, stored, owner)
            if not (isinstance(entry, LogEntry) and isinstance(record := entry.record, Record)):
                history.unreadable.append(position)
                continue
            history.records.append(record)
            if isinstance(record, PaymentRecord):
                object_ids.update([each.id for each in record.operations + record.disputes])
                if record.intent.session:
                    object_ids.add(record.intent.session.id)
            for micros, entropy, in_list, seq, extra in events:
                event_id, event_type = pack_id(PREFIX, micros, number, entropy), type_in(in_list)
                object_id = object_of(record, event_type, decode_extra(extra))
                history.events.append(PastEvent(event_id, event_type, object_id, seq, record.subject.seq))
    for owner, *event in await shard.fetch(_OLDER_EVENTS, [*found, *object_ids]):
        if owner in found:
            found[owner].events.append(PastEvent(*event))
    return found
