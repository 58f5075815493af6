"""The matcher's own index of operations and disputes. Built from the shards' logs, it never waits for the poster."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec.structs import astuple

from adapters.vocabulary import Step
from gateway.books.breaks import NewBreak, open_breaks
from gateway.books.settlement.matching import NAMES, FiledLine, Item, ItemState, Kind, Known
from gateway.core.logs import log
from gateway.core.money import format_money
from gateway.events.fees import fee_and_tax
from gateway.events.log import Entry, Log, Unreadable
from gateway.events.objects import Operation, State
from gateway.events.records import PaymentRecord, Signal
from gateway.storage.schema import Connection

PAGE_RECORDS = 4_000  # a few MB, and most payments' two records fall in one page and are written once
GAP_WAIT_S = 0.02  # for a commit that is on its way

_KINDS: Mapping[Step, Kind] = {Step.AUTHORIZE: "charge", Step.CAPTURE: "capture", Step.REFUND: "refund"}
_DISPUTES: Mapping[str, ItemState] = {"lost": "done", "won": "undone"}

_FIELDS = ", ".join(Item.__struct_fields__)
_ITEMS = f"SELECT {_FIELDS} FROM settlement_items"
_UPSERT = f"""
INSERT INTO settlement_items AS old ({_FIELDS}, intent, seq, at_ms)
SELECT * FROM unnest({", ".join(f"${n}::text[]" for n in range(1, 9))},
                     $9::bigint[], $10::bigint[], $11::text[], $12::integer[], $13::bigint[])
ON CONFLICT (id) DO UPDATE
SET state = CASE WHEN old.state = 'undone' THEN old.state ELSE excluded.state END, provider_ref = excluded.provider_ref,
    amount = excluded.amount, fee = excluded.fee, seq = excluded.seq, at_ms = excluded.at_ms, asked_through_ms = 0
WHERE excluded.seq > old.seq
  AND (old.state = 'pending' OR (old.state, old.provider_ref) <> (excluded.state, excluded.provider_ref))
"""
_MOVE_ON = "INSERT INTO settlement_positions VALUES ($1, $2) ON CONFLICT (log) DO UPDATE SET position = $2"
_CONTRADICTED = f"""
WITH new AS (
    INSERT INTO settlement_contradictions SELECT unnest($1::text[]) ON CONFLICT DO NOTHING RETURNING operation
)
{_ITEMS} item JOIN new ON id = operation
WHERE NOT EXISTS (SELECT FROM settlement_lines WHERE item IN (item.id, item.charge) AND state = 'disputed')
"""
_SETTLED = "SELECT item, type, id FROM settlement_lines WHERE item = ANY($1::text[]) AND state = 'matched'"


def items_of(record: PaymentRecord) -> Iterator[Item]:
    intent = record.intent
    if intent.is_setup:
        return
    for each in record.operations:
        if kind := _KINDS.get(each.kind):
            amount, fee = each.amount, each.fee_returned
            if kind == "charge" and each.captured and each.terms:
                amount, fee = each.captured, fee_and_tax(each.captured, each.terms)[0]
            # After a time-out there may be only the handle, by which some providers' files know the payment.
            ref = each.provider_ref or (each.state is not State.SUCCEEDED and each.prepared) or ""
            named = each.provider, ref, each.currency
            yield Item(
                each.id, kind, _state(each, record), each.attempt or each.id, intent.merchant, *named, amount, fee
            )
    for dispute in record.disputes:
        state = _DISPUTES.get(dispute.status, "contested")
        named = dispute.provider, dispute.provider_ref, intent.currency
        yield Item(dispute.id, "dispute", state, dispute.attempt, intent.merchant, *named, dispute.amount, 0)


def _state(operation: Operation, record: PaymentRecord) -> ItemState:
    if operation.state is State.SUCCEEDED:
        return "held" if operation.kind is Step.AUTHORIZE and not operation.captured else "done"
    if operation.state is State.FAILED:
        return "undone" if Signal.REFUND_REVERSED in record.signals else "failed"
    return "pending"


def contradiction_id(operation: str) -> str:
    return f"contradiction_{operation}"


async def catch_up(
    connection: Connection, logs: Sequence[Log], now_ms: int, tell: Callable[[int, int], None] = lambda *_: None
) -> None:
    """Indexes all that the logs hold now. `tell` is given how many records are done, and of how many."""
    positions = await _positions(connection)
    backlogs = [await each.backlog(positions.get(each.name, 0)) for each in logs]
    done, total = 0, sum(each.records for each in backlogs)
    for source, backlog in zip(logs, backlogs, strict=True):
        after = positions.get(source.name, 0)
        while after < backlog.end:
            if page := await source.read(after, PAGE_RECORDS):
                await _take(connection, source.name, page, now_ms)
                after, done = page[-1].position, done + len(page)
                tell(min(done, total), total)
            else:
                await asyncio.sleep(GAP_WAIT_S)


async def follow(connection: Connection, logs: Sequence[Log], now_ms: int) -> bool:
    """Indexes one page of each log, and says whether that was about all."""
    positions, is_all = await _positions(connection), True
    for source in logs:
        if page := await source.read(positions.get(source.name, 0), PAGE_RECORDS):
            await _take(connection, source.name, page, now_ms)
            is_all &= len(page) < PAGE_RECORDS
    return is_all


async def items(connection: Connection, ids: Sequence[str]) -> dict[str, Item]:
    return {row[0]: Item(*row) for row in await connection.fetch(f"{_ITEMS} WHERE id = ANY($1::text[])", ids)}


async def look_up(connection: Connection, lines: Sequence[FiledLine]) -> Known:
    lines = [line for line in lines if line.type in NAMES]
    found: dict[str, Item] = {}

    async def add(condition: str, values: set[str]) -> None:
        if values := values - {""}:
            for row in await connection.fetch(f"{_ITEMS} WHERE {condition}", list(values)):
                found[row[0]] = Item(*row)

    await add(
        "provider_ref = ANY($1::text[])", {ref for line in lines for ref in (line.provider_ref, line.payment_ref)}
    )
    await add("id = ANY($1::text[])", {line.reference for line in lines} - found.keys())
    charges = {item.charge for item in found.values()}
    await add("id = ANY($1::text[])", charges - found.keys())
    await add("charge = ANY($1::text[]) AND kind <> 'charge'", charges)
    settled = await connection.fetch(_SETTLED, list(found))
    return Known(found.values(), {(item, kind): line for item, kind, line in settled})


async def _positions(connection: Connection) -> dict[str, int]:
    return {row[0]: row[1] for row in await connection.fetch("SELECT log, position FROM settlement_positions")}


async def _take(connection: Connection, name: str, page: Sequence[Entry | Unreadable], now_ms: int) -> None:
    latest: dict[str, tuple[Item, PaymentRecord]] = {}
    contradicted: set[str] = set()
    for entry in page:
        if isinstance(entry, Unreadable):  # the poster parks it and raises the alarm; its line will be a break
            log.warning("the matcher cannot read a record", log=name, position=entry.position, cause=entry.cause)
        elif isinstance(record := entry.record, PaymentRecord):
            contradicted.update(record.intent.doubly_answered)
            for item in items_of(record):
                old = latest.get(item.id)
                if old is None or (old[1].intent.seq < record.intent.seq and old[0].state != "undone"):
                    latest[item.id] = item, record
    rows = [(*astuple(item), record.intent.id, record.intent.seq, record.at_ms) for item, record in latest.values()]
    async with connection.transaction():
        if rows:
            await connection.execute(_UPSERT, *zip(*rows, strict=True))
        if contradicted:
            found = await connection.fetch(_CONTRADICTED, list(contradicted))
            await open_breaks(connection, [_contradiction(Item(*row)) for row in found], now_ms)
        await connection.execute(_MOVE_ON, name, page[-1].position)


def _contradiction(item: Item) -> NewBreak:
    first, then = ("failed", "approved") if item.state == "failed" else ("succeeded", "declined")
    cause = f"{item.id} had {first}, and then the provider {then} it. Ask the provider whether money moved."
    line = f"{item.kind} {item.id} of {format_money(item.amount, item.currency)}, in no file"
    return NewBreak(contradiction_id(item.id), "settlement", item.provider, item.currency, 0, cause, line, item.charge)
