"""The index of operations and disputes that settlement lines are matched against, in the table settlement_items.

It is built from the payment shards' logs and not from the ledger, so reconciliation never waits for the poster.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec.structs import astuple

from adapters.vocabulary import Step
from gateway.books.breaks.register import NewBreak, open_breaks
from gateway.books.settlement.reconciliation.rules import (
    ITEM_LINE_TYPES,
    ItemKind,
    ItemState,
    MatchCandidates,
    SettlementItem,
    SettlementLine,
)
from gateway.core.money import format_money
from gateway.events.checkpoints import START, Checkpoint
from gateway.events.consumer import Consumer, LogPage, LogReader, OnLoss, OnUnreadable, ReaderPolicy
from gateway.events.fees import fee_and_tax
from gateway.events.key_digests import idempotency_key_digest
from gateway.events.log import Log, LogEntry, UnreadableEntry, checkpoint_at
from gateway.events.objects import Operation, State
from gateway.events.parked_objects import ParkedObject, ParkedObjectStore
from gateway.events.records import PaymentRecord, Signal
from gateway.storage.connection import Connection

POLICY = ReaderPolicy(
    "settlement index",
    OnLoss.CLOSE_AND_WAIT,  # a line for a payment that is still to be recovered would become a break
    OnUnreadable.PARK,  # only that payment's line is then a break, and the rest of its file is matched
)
PAGE_RECORDS = 4_000  # a few MB, and most payments' two records fall in one page and are written once
# One checkpoint is kept for each stretch of a log. After a restore, going back to one costs under a minute.
STRETCH_RECORDS = 1_000_000

_KINDS: Mapping[Step, ItemKind] = {Step.AUTHORIZE: "charge", Step.CAPTURE: "capture", Step.REFUND: "refund"}
_DISPUTE_STATES: Mapping[str, ItemState] = {"lost": "done", "won": "undone"}

_ITEM_COLUMNS = ", ".join(SettlementItem.__struct_fields__)
_ITEMS_BY_ID = f"SELECT {_ITEM_COLUMNS} FROM settlement_items WHERE id = ANY($1::text[])"
_ITEMS_BY_PROVIDER_REF = f"SELECT {_ITEM_COLUMNS} FROM settlement_items WHERE provider_ref = ANY($1::text[])"
_ITEMS_OF_CHARGES = f"SELECT {_ITEM_COLUMNS} FROM settlement_items WHERE charge = ANY($1::text[]) AND kind <> 'charge'"
_COPY_COLUMNS = (
    *SettlementItem.__struct_fields__,
    "intent",
    "seq",
    "at_ms",
    "hold_amount",
    "key_digest",
    "order_reference",
)
_INDEXED = "SELECT id FROM settlement_items WHERE id = ANY($1::text[])"
# `id = ANY` keeps the read to these rows, even under a plan that was made while the table was empty. A restored shard
# reuses `seq` numbers, so a change of state that is final applies whatever its number. It can also show a settled
# charge as unpaid again. The fee is then kept, because a restatement may have to reverse it.
_UPDATE_ITEMS = """
UPDATE settlement_items AS old
SET state = CASE WHEN old.state = 'undone' THEN old.state ELSE later.state END, provider_ref = later.provider_ref,
    amount = later.amount, fee = CASE later.state WHEN 'done' THEN later.fee ELSE greatest(old.fee, later.fee) END,
    seq = later.seq, at_ms = later.at_ms, asked_through_ms = 0
FROM unnest($1::text[], $2::text[], $3::text[], $4::bigint[], $5::bigint[], $6::integer[], $7::bigint[])
    AS later (id, state, provider_ref, amount, fee, seq, at_ms)
WHERE old.id = ANY($1) AND old.id = later.id
  AND (later.seq > old.seq OR (old.state = 'pending' AND later.state <> 'pending') OR later.state = 'undone'
       OR (old.state IN ('held', 'contested', 'failed') AND later.state = 'done'))
  AND (old.state = 'pending' OR (old.state, old.provider_ref) <> (later.state, later.provider_ref))
"""
# A dispute that a restore lost is opened again under a new id, which takes over the old item's lines. The old item is
# found by the provider's reference or else, as in the ledger, by amount and ordinal: a file and a callback can give
# different references. A later stage is found only that second way, since it shares the first stage's reference.
_REPLACE_LOST_DISPUTE = """
WITH old AS (
    DELETE FROM settlement_items WHERE id = (
        SELECT id FROM settlement_items
        WHERE charge = $2 AND kind = 'dispute' AND (provider_ref = $3 OR (amount = $4 AND ordinal = $5))
        ORDER BY provider_ref <> $3, ordinal <> $5 LIMIT 1
    ) RETURNING id
), unflagged AS (
    DELETE FROM unsettled_items USING old WHERE item = old.id
), matched AS (
    UPDATE settlement_lines SET item = $1 FROM old WHERE item = old.id AND state = 'matched'
)
UPDATE settlement_lines SET item = $1 FROM old WHERE item = old.id AND state <> 'matched'
"""
_CHECKPOINT = "SELECT position, subject, at_ms FROM settlement_positions WHERE log = $1 ORDER BY stretch DESC LIMIT 1"
_DELETE_CHECKPOINT = "DELETE FROM settlement_positions WHERE log = $1 AND position = $2"
_SAVE_CHECKPOINT = f"""
INSERT INTO settlement_positions VALUES ($1, $2::bigint / {STRETCH_RECORDS}, $2, $3, $4)
ON CONFLICT (log, stretch) DO UPDATE SET position = $2, subject = $3, at_ms = $4
"""
_NEW_CONTRADICTIONS = f"""
WITH new AS (
    INSERT INTO settlement_contradictions SELECT unnest($1::text[]) ON CONFLICT DO NOTHING RETURNING operation
)
SELECT {_ITEM_COLUMNS} FROM settlement_items item JOIN new ON id = operation
WHERE NOT EXISTS (SELECT FROM settlement_lines WHERE item IN (item.id, item.charge) AND state = 'disputed')
"""
_MATCHED_LINES = "SELECT item, type, id FROM settlement_lines WHERE item = ANY($1::text[]) AND state = 'matched'"


def items_of(record: PaymentRecord) -> Iterator[SettlementItem]:
    intent = record.intent
    if intent.is_setup:
        return
    for each in record.operations:
        if kind := _KINDS.get(each.kind):
            amount, fee = each.amount, each.fee_returned
            if kind == "charge" and each.captured and each.terms:
                amount, fee = each.captured, fee_and_tax(each.captured, each.terms, each.fee_unit)[0]
            # After a time-out there may be only the handle, by which some providers' files know the payment.
            ref = each.provider_ref or (each.state is not State.SUCCEEDED and each.prepared) or ""
            named = each.provider, ref, each.currency
            yield SettlementItem(
                each.id, kind, _item_state(each, record), each.attempt or each.id, intent.merchant, *named, amount, fee
            )
    for dispute in record.disputes:
        state = _DISPUTE_STATES.get(dispute.status, "contested")
        named = dispute.provider, dispute.provider_ref, intent.currency
        yield SettlementItem(
            dispute.id, "dispute", state, dispute.attempt, intent.merchant, *named, dispute.amount, 0, dispute.ordinal
        )


def recovery_columns(item: SettlementItem, record: PaymentRecord, key: str | None) -> tuple[int, bytes, str]:
    """The columns that only a shard's recovery reads."""
    intent, digest = record.intent, idempotency_key_digest(item.merchant, "", key) if key else b""
    if item.kind != "charge":
        return 0, digest, ""
    return intent.amount if intent.capture_method == "manual" else 0, digest, intent.order_reference or ""


def _item_state(operation: Operation, record: PaymentRecord) -> ItemState:
    if Signal.CAPTURE_REVERSED in record.signals:
        return "undone"
    if operation.state is State.SUCCEEDED:
        return "held" if operation.kind is Step.AUTHORIZE and not operation.captured else "done"
    if operation.state is State.FAILED:
        return "undone" if operation.resubmitting or Signal.REFUND_REVERSED in record.signals else "failed"
    return "resubmitting" if operation.resubmitting else "pending"


def contradiction_id(operation: str) -> str:
    """Of the break that is opened when a provider gives two contrary outcomes for one operation."""
    return f"contradiction_{operation}"


def log_consumers(logs: Sequence[Log]) -> list[Consumer]:
    return [Consumer(each, POLICY, PAGE_RECORDS) for each in logs]


async def catch_up(
    connection: Connection, logs: Sequence[Log], now_ms: int, progress: Callable[[int, int], None] = lambda *_: None
) -> None:
    """Indexes all that the logs hold now. `progress` is given the records done and their total."""
    work, done = [], 0
    for consumer in log_consumers(logs):
        indexer = _Indexer(connection, consumer.source, now_ms)
        start = await consumer.intact_checkpoint(indexer)
        work.append((consumer, indexer, await consumer.source.backlog(start.position)))
    total = sum(backlog.records for _, _, backlog in work)

    def count(records: int) -> None:
        nonlocal done
        if records and total:
            progress(min(done := done + records, total), total)

    for consumer, indexer, backlog in work:
        await consumer.catch_up(indexer, backlog.end, on_page=count)


async def index_next_page(connection: Connection, consumers: Sequence[Consumer], now_ms: int) -> bool:
    """Indexes one page of each log. True if the index has then caught up."""
    steps = [await each.step(_Indexer(connection, each.source, now_ms)) for each in consumers]
    return not any(each.more for each in steps)


async def items_by_id(connection: Connection, ids: Sequence[str]) -> dict[str, SettlementItem]:
    return {row[0]: SettlementItem(*row) for row in await connection.fetch(_ITEMS_BY_ID, ids)}


async def find_candidates(connection: Connection, lines: Sequence[SettlementLine]) -> MatchCandidates:
    lines = [line for line in lines if line.type in ITEM_LINE_TYPES]
    found: dict[str, SettlementItem] = {}

    async def add(sql: str, values: set[str]) -> None:
        if values := values - {""}:
            for row in await connection.fetch(sql, list(values)):
                found[row[0]] = SettlementItem(*row)

    await add(_ITEMS_BY_PROVIDER_REF, {ref for line in lines for ref in (line.provider_ref, line.payment_ref)})
    await add(_ITEMS_BY_ID, {line.reference for line in lines} - found.keys())
    charges = {item.charge for item in found.values()}
    await add(_ITEMS_BY_ID, charges - found.keys())
    await add(_ITEMS_OF_CHARGES, charges)
    settled = await connection.fetch(_MATCHED_LINES, list(found))
    return MatchCandidates(found.values(), {(item, kind): line for item, kind, line in settled})


class _Indexer(LogReader):
    """Reads one shard's log, on the connection that holds the settlement lock."""

    def __init__(self, connection: Connection, source: Log, now_ms: int) -> None:
        self._connection = connection
        self._source = source
        self._now_ms = now_ms
        self._parking = ParkedObjectStore(POLICY.reader, source.name)

    async def checkpoint(self) -> Checkpoint:
        row = await self._connection.fetchrow(_CHECKPOINT, self._source.name)
        return Checkpoint(*row) if row else START

    async def apply_page(self, after: Checkpoint, page: LogPage) -> None:
        """A record says all that the index needs, so later ones of a parked payment need not wait."""
        unread = [ParkedObject(e.object_id, e.position, e.cause) for e in page if isinstance(e, UnreadableEntry)]
        async with self._connection.transaction():
            await _index_page(self._connection, page, self._now_ms)
            await self._parking.park(self._connection, unread)
            await self._connection.execute(_SAVE_CHECKPOINT, self._source.name, *astuple(checkpoint_at(page[-1])))

    async def rewind(self) -> None:
        while not await self._source.contains_checkpoint(checkpoint := await self.checkpoint()):
            await self._connection.execute(_DELETE_CHECKPOINT, self._source.name, checkpoint.position)

    async def list_parked(self) -> list[ParkedObject]:
        return await self._parking.list_parked(self._connection)

    async def retry_parked(self, parked: ParkedObject, records: Sequence[LogEntry], through: Checkpoint) -> bool:
        async with self._connection.transaction():
            await _index_page(self._connection, records, self._now_ms)
            await self._parking.release(self._connection, parked.object_id)
        return True


async def _index_page(connection: Connection, page: LogPage, now_ms: int) -> None:
    latest: dict[str, tuple[SettlementItem, PaymentRecord]] = {}
    contradicted: set[str] = set()
    keys: dict[str, str] = {}  # by operation
    for entry in page:
        if isinstance(entry, LogEntry) and isinstance(record := entry.record, PaymentRecord):
            contradicted.update(record.intent.doubly_answered)
            if record.idempotency_key:
                for each in record.operations:
                    if each.request == record.request:
                        keys[each.id] = record.idempotency_key
            for item in items_of(record):
                old = latest.get(item.id)
                reopens_reversal = old and old[0].state == "undone" and item.state != "undone"
                if old is None or (old[1].intent.seq < record.intent.seq and not reopens_reversal):
                    latest[item.id] = item, record
    await _write_items(connection, latest, keys)
    if contradicted:
        found = await connection.fetch(_NEW_CONTRADICTIONS, list(contradicted))
        await open_breaks(connection, [_contradiction_break(SettlementItem(*row)) for row in found], now_ms)


async def _write_items(
    connection: Connection, latest: Mapping[str, tuple[SettlementItem, PaymentRecord]], keys: Mapping[str, str]
) -> None:
    """Most are new, and COPY writes those for far less than an upsert. The settlement lock keeps other writers off."""
    indexed = {name for (name,) in await connection.fetch(_INDEXED, list(latest))}
    new, changed, opened = [], [], []
    for item, record in latest.values():
        when = record.intent.seq, record.at_ms
        if item.id in indexed:
            changed.append((item.id, item.state, item.provider_ref, item.amount, item.fee, *when))
        else:
            new.append((*astuple(item), record.intent.id, *when, *recovery_columns(item, record, keys.get(item.id))))
            if item.kind == "dispute":
                is_first = all(each.stage == 1 for each in record.disputes if each.id == item.id)
                ref = item.provider_ref if is_first else None
                opened.append((item.id, item.charge, ref, item.amount, item.ordinal))
    if changed:
        await connection.execute(_UPDATE_ITEMS, *zip(*changed, strict=True))
    if opened:
        await connection.executemany(_REPLACE_LOST_DISPUTE, opened)
    if new:
        await connection.copy_records_to_table("settlement_items", records=new, columns=_COPY_COLUMNS)


def _contradiction_break(item: SettlementItem) -> NewBreak:
    first, then = ("failed", "approved") if item.state in ("failed", "undone") else ("succeeded", "declined")
    cause = f"{item.id} had {first}, and then the provider {then} it. Ask the provider whether money moved."
    line = f"{item.kind} {item.id} of {format_money(item.amount, item.currency)}, in no file"
    return NewBreak(contradiction_id(item.id), "settlement", item.provider, item.currency, 0, cause, line, item.charge)
