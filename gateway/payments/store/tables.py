"""Turns a batch of commits into one statement. A record and the rows that it changes cannot be written apart."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from msgspec import Struct

from adapters.vocabulary import Step
from gateway.events.objects import State
from gateway.events.packing import pack
from gateway.events.records import CustomerRecord, PaymentRecord, Record
from gateway.payments.rules.lapses import expiry_due_ms

Row = tuple[Any, ...]


class KeyRow(Struct, frozen=True, gc=False):
    digest: bytes
    fingerprint: bytes
    object_id: str
    request: str
    seq: int = 1  # as read back; a commit takes it from its last record


class Commit(Struct, frozen=True, gc=False):
    """All or nothing."""

    records: tuple[Record, ...]
    key: KeyRow | None = None
    callback_event: str | None = None


# Each table's key, if its rows are ever changed, and its columns in the order of the rows below and of the
# migration's TABLE_row type.
_TABLES: dict[str, tuple[str | None, str]] = {
    "log": (None, "object_id, seq, packed, collections"),
    "idempotency_keys": (None, "digest, fingerprint, object_id, request, created_ms, seq"),
    "callback_events": (None, "event_key, intent"),
    "intents": (
        "merchant, id",
        "merchant, id, status, amount, amount_received, customer, order_key, "
        "pending_since_ms, inquire_at_ms, expire_at_ms, body",
    ),
    "operations": (
        "id",
        "id, merchant, intent, kind, state, amount, captured, live_attempt, attempt, customer, prepared, body",
    ),
    "disputes": ("id", "id, merchant, intent, body"),
    "customers": ("id", "id, merchant, email_key, body"),
    "payment_methods": ("id", "id, merchant, customer, body"),
}


def scoped(scope: str, value: str | None) -> str | None:
    """Makes a value that is unique only within a merchant or a provider fit for an index of its own."""
    return value and f"{scope} {value}"


def statement_for(commits: Sequence[Commit], first_inquiry_ms: int) -> tuple[str, list[list[Row]]]:
    rows: dict[str, list[Row]] = {table: [] for table in _TABLES}
    for commit in commits:
        for record in commit.records:
            _add_rows(rows, record, first_inquiry_ms)
        if key := commit.key:
            made = record.at_ms, record.subject.seq
            rows["idempotency_keys"].append((key.digest, key.fingerprint, key.object_id, key.request, *made))
        if commit.callback_event:
            rows["callback_events"].append((commit.callback_event, record.subject.id))
    # Every writer takes its locks in the same order, and on the log first, so writers queue and do not deadlock.
    rows["log"].sort(key=lambda row: row[0])
    rows["idempotency_keys"].sort()
    used = tuple(table for table in _TABLES if rows[table])
    return _statement(used), [rows[table] for table in used]


def _add_rows(rows: dict[str, list[Row]], record: Record, first_inquiry_ms: int) -> None:
    subject = record.subject
    merchant = subject.merchant
    collections = (isinstance(record, PaymentRecord) and record.intent.collections is not None) or None
    rows["log"].append((subject.id, subject.seq, pack(record), collections))
    if isinstance(record, PaymentRecord):
        intent = record.intent
        since_ms = intent.pending_since_ms
        rows["intents"].append(
            (
                *(merchant, intent.id, intent.status, intent.amount, intent.amount_received, intent.customer),
                scoped(merchant, intent.order_reference),
                *(since_ms, since_ms and since_ms + first_inquiry_ms, expiry_due_ms(intent), intent),
            )
        )
        for each in record.operations:
            live = (each.kind is Step.AUTHORIZE and each.state is not State.FAILED) or None
            rows["operations"].append(
                (
                    *(each.id, merchant, intent.id, each.kind, each.state, each.amount, each.captured, live),
                    *(each.attempt, each.customer, scoped(each.provider, each.prepared), each),
                )
            )
        for dispute in record.disputes:
            rows["disputes"].append((dispute.id, merchant, intent.id, dispute))
    elif isinstance(record, CustomerRecord):
        customer = record.subject
        listed = (None, None) if customer.deleted else (merchant, scoped(merchant, customer.email))
        rows["customers"].append((customer.id, *listed, customer))
    else:
        methods = rows["payment_methods"]
        # A test card is made and attached in one commit, and one statement may write a row only once.
        if methods and methods[-1][0] == subject.id and methods[-1][-1].seq < subject.seq:
            methods.pop()
        methods.append((subject.id, merchant, record.subject.customer, subject))


@cache
def _statement(tables: tuple[str, ...]) -> str:
    inserts = []
    for place, table in enumerate(tables, 1):
        key, columns = _TABLES[table]
        insert = f"INSERT INTO {table} ({columns}) SELECT {columns} FROM unnest(${place}::{table}_row[])"
        if key is not None:
            names = [name for name in columns.split(", ") if name not in key.split(", ")]
            changing = ", ".join(f"{name} = excluded.{name}" for name in names)
            insert += f" ON CONFLICT ({key}) DO UPDATE SET {changing}"
        inserts.append(insert)
    # PostgreSQL runs the main statement, here the log's, before data-modifying parts that nothing reads.
    log, *others = inserts
    return "WITH " + ", ".join(f"part{place} AS ({insert})" for place, insert in enumerate(others)) + " " + log
