"""Checks that an object's index rows and timers agree with its records. The caller reads both in one snapshot."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from adapters.vocabulary import Step
from gateway.core.findings import Finding
from gateway.core.ids import shard_of
from gateway.events.catalog import Price, Product
from gateway.events.objects import OPEN_STATES, Customer, PaymentMethod, State, Status
from gateway.events.records import Payment, PaymentRecord, Record, Source, decode_record
from gateway.payments.checks.records import check_payment, latest
from gateway.payments.store.tables import scoped

Row = Mapping[str, Any]
Rows = dict[tuple[str, str], Row]  # by table and id

_EXPIRING = (Status.REQUIRES_ACTION, Status.REQUIRES_CAPTURE)
_STARTABLE = (Status.REQUIRES_PAYMENT_METHOD, Status.REQUIRES_CONFIRMATION)


class ObjectHistory(Struct):
    """All that a shard holds of one object."""

    id: str
    seqs: list[int]
    records: list[Record | None]  # None where one cannot be read
    rows: Rows
    parts_in: list[int] | None = None  # the earlier records that its last one names, if it names any
    is_in_flight: bool = False  # `calls_in_flight` has its last version

    def payment_records(self) -> list[PaymentRecord]:
        return [record for record in self.records if isinstance(record, PaymentRecord)]

    def old_key(self) -> str | None:
        """Its key in `imported_ids`, if an import made it."""
        first = self.records[0]
        return scoped(first.subject.merchant, first.evidence) if first and first.source is Source.IMPORT else None


def readable(record: bytes) -> Record | None:
    try:
        return decode_record(record)
    except msgspec.DecodeError:
        return None


def check_history(history: ObjectHistory, shard: int) -> Iterator[Finding]:
    yield from _log_is_whole(history)
    last = history.records[-1]
    if last is None:
        return
    expected: Rows = {}
    if isinstance(last, PaymentRecord):
        records = history.payment_records()
        payment = latest(records)
        yield from check_payment(records, payment)
        yield from _parts_are_found(history, records)
        yield from _timers_are_set(payment, history)
        expected = _payment_rows(payment)
    elif isinstance(last.subject, Customer):
        expected = {("customers", history.id): _customer_row(last.subject)}
    elif isinstance(method := last.subject, PaymentMethod):
        row = {"merchant": method.merchant, "customer": method.customer}
        expected = {("payment_methods", history.id): row}
    elif isinstance(last.subject, Product | Price) and not last.subject.inline:
        expected = _catalog_rows(last.subject)
    if history.old_key():
        expected["imported_ids", history.id] = {}
    yield from _rows_agree(history.id, expected, history.rows)
    for _, part_id in expected:
        if shard_of(part_id) != shard:
            yield Finding("wrong_shard", history.id, f"{part_id} is not an id of shard {shard}, where it is stored")


def _log_is_whole(history: ObjectHistory) -> Iterator[Finding]:
    previous = 0
    for seq, record in zip(history.seqs, history.records, strict=True):
        if seq != previous + 1:
            yield Finding("log_gap", history.id, f"record {previous + 1} is missing, and the next is {seq}")
        if record is None:
            yield Finding("log_record", history.id, f"record {seq} cannot be read")
        elif (record.subject.id, record.subject.seq) != (history.id, seq):
            yield Finding("log_record", history.id, f"record {seq} holds {record.subject.id} at {record.subject.seq}")
        previous = seq
    if len({record.subject.merchant for record in history.records if record}) > 1:
        yield Finding("log_record", history.id, "its records name more than one merchant")


def _parts_are_found(history: ObjectHistory, records: list[PaymentRecord]) -> Iterator[Finding]:
    """A payment is read from its last record and those that it names, so they must hold every part's last version."""
    if history.parts_in is not None:
        last_in = {part.id: record.intent.seq for record in records for part in record.operations + record.disputes}
        for part_id, seq in last_in.items():
            if seq != records[-1].intent.seq and seq not in history.parts_in:
                yield Finding(
                    "log_record", history.id, f"its last record does not name record {seq}, which has {part_id}"
                )


def _timers_are_set(payment: Payment, history: ObjectHistory) -> Iterator[Finding]:
    intent, row = payment.intent, history.rows.get(("intents", history.id))
    if row is None:
        return
    pending = [each for each in payment.operations if each.state in OPEN_STATES]
    if None in (row["inquire_at_ms"], row["pending_since_ms"]):
        for each in pending:
            if each.state is not State.SENDING or not history.is_in_flight:
                yield Finding("timer", intent.id, f"{each.id} is {each.state}, and nothing will ask about it")
    if not pending and row["inquire_at_ms"] is not None:
        yield Finding("timer", intent.id, "it has an inquiry timer and no open operation")
    is_idle_session = intent.session is not None and intent.status in _STARTABLE
    expires = is_idle_session or intent.status in _EXPIRING
    if expires and None in (row["expire_at_ms"], intent.session if is_idle_session else intent.expires_ms):
        yield Finding("timer", intent.id, f"it is {intent.status}, and nothing will expire it")
    if not expires and row["expire_at_ms"] is not None:
        yield Finding("timer", intent.id, f"it has an expiry timer while {intent.status}")


def _payment_rows(payment: Payment) -> Rows:
    intent = payment.intent
    owned = {"merchant": intent.merchant, "intent": intent.id}
    rows: Rows = {("disputes", each.id): owned for each in payment.disputes}
    is_awaited = any(each.state in (State.UNKNOWN, State.WAITING) for each in payment.operations)
    rows["intents", intent.id] = {
        "customer": intent.customer,
        "order_key": scoped(intent.merchant, intent.order_reference),
        "pending_since_ms": intent.pending_since_ms if is_awaited else None,
    } | ({"status": intent.status} if is_awaited or intent.order_reference else {})
    if session := intent.session:
        rows["checkout_sessions", session.id] = owned | {
            "status_key": scoped(intent.merchant, session.status),
            "customer": intent.customer,
            "email_key": scoped(intent.merchant, session.buyers_email),
        }
    for each in payment.operations:
        rows["operations", each.id] = (
            owned
            | {
                "kind": each.kind,
                "failed": each.state is State.FAILED,
                "amount": each.amount,
                "live_attempt": True if each.kind is Step.AUTHORIZE and each.state is not State.FAILED else None,
                "attempt": each.attempt,
                "customer": each.customer,
                "prepared": scoped(each.provider, each.prepared),
            }
            | ({"captured": each.captured} if each.refunded else {})
        )
    return rows


def _customer_row(customer: Customer) -> Row:
    if customer.deleted:
        return {"merchant": None, "email_key": None}
    return {"merchant": customer.merchant, "email_key": scoped(customer.merchant, customer.email)}


def _catalog_rows(subject: Product | Price) -> Rows:
    row: dict[str, Any] = {"merchant": subject.merchant, "active": subject.active}
    if isinstance(subject, Price):
        lookup_key = scoped(subject.merchant, subject.lookup_key)
        row |= {"product": subject.product, "currency": subject.currency, "lookup_key": lookup_key}
        return {("prices", subject.id): row}
    row |= {name: subject.details.get(name) for name in ("shippable", "url")}
    row |= {"type": subject.details.get("type", "service")} | ({"merchant": None} if subject.deleted else {})
    return {("products", subject.id): row}


def _rows_agree(object_id: str, expected: Rows, stored: Rows) -> Iterator[Finding]:
    for table, row_id in sorted(stored.keys() - expected.keys()):
        yield Finding("row_without_records", object_id, f"{table} holds {row_id}, which no record made")
    for (table, row_id), wanted in expected.items():
        row = stored.get((table, row_id))
        if row is None:
            yield Finding("records_without_row", object_id, f"{table} does not hold {row_id}")
            continue
        # Names only: the values may be users' text.
        if differing := [name for name, value in wanted.items() if row[name] != value]:
            detail = f"{row_id} in {table} differs from its records in {', '.join(differing)}"
            yield Finding("row_differs", object_id, detail)
