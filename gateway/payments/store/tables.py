"""Turns a batch of commits into one SQL statement, so that a record and the rows that it changes commit together.

The log holds the objects. The other tables are indexes, timers and constraints, so most versions change none of them:
an approval writes its record and nothing else.

`_WRITES` has one write for each table, taking its rows as an array in `$n`. `_Batch` sorts the commits into those
arrays. `_statement` joins only the writes that have rows, as the parts of one `WITH`, and caches the text. A single
fixed statement would make PostgreSQL set up every write for every batch.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from operator import itemgetter
from typing import Any

from msgspec import Struct

from adapters.vocabulary import Step
from gateway.core.ids import created_ms
from gateway.events.catalog import Price, Product
from gateway.events.compression import pack
from gateway.events.objects import OPEN_STATES, CheckoutSession, Intent, Operation, State
from gateway.events.records import CustomerRecord, MethodRecord, Payment, PaymentRecord, Record, Source
from gateway.payments.rules.expiry import expiry_due_ms
from gateway.payments.rules.outcomes import SENDER_GRACE_MS

Row = tuple[Any, ...]

CALLS_ROW_SPAN_MS = 500  # calls that fall due this close together share a row
LATE_OUTCOME_MS = 600_000  # after this long, an operation's end renews its key. Most buyers have acted by then
LOST_SEQ = 0  # the `seq` of a key whose request ran, and whose records a restore has lost

_AUTHORIZE, _SENDING, _FAILED = Step.AUTHORIZE, State.SENDING, State.FAILED
_first_column = itemgetter(0)
_AWAITED = frozenset({State.UNKNOWN, State.WAITING})


class KeyRow(Struct, gc=False):
    digest: bytes
    fingerprint: bytes
    object_id: str
    request: str
    seq: int = 1  # as read back; a commit takes it from its last record
    committed_ms: int = 0  # set once its commit is durable. A recovered key keeps its original time


class Commit(Struct, frozen=True, gc=False):
    """Records that are written atomically, with the idempotency key or the provider's event that caused them."""

    records: tuple[Record, ...]
    key: KeyRow | None = None
    callback_event: str | None = None
    change: tuple[Payment, Payment] | None = None  # the whole payment, before and after its record


def _insert(table: str, columns: str, selected: str = "") -> str:
    """`columns` are those of the migrations' TABLE_row type, in the order of the rows below."""
    return f"INSERT INTO {table} ({columns}) SELECT {selected or columns} FROM unnest($n::{table}_row[])"


def _upsert(table: str, key: str, others: str, *, had_body: bool = True) -> str:
    changing = [f"{name} = excluded.{name}" for name in others.split(", ")] + ["body = NULL"] * had_body
    return f"{_insert(table, f'{key}, {others}')} ON CONFLICT ({key}) DO UPDATE SET {', '.join(changing)}"


_INTENT = "status, customer, order_key, pending_since_ms, inquire_at_ms, expire_at_ms"
_OPERATION = "merchant, intent, kind, state, amount, captured, live_attempt, attempt, customer, prepared"
_RENEW_KEYS = """
UPDATE idempotency_keys AS kept SET created_ms = late.ended_ms FROM unnest($n::late_outcomes_row[]) AS late
WHERE kept.created_ms = ANY(ARRAY(SELECT created_ms FROM unnest($n::late_outcomes_row[])))
  AND kept.request = late.request
"""
# If a restore has taken the version that a record follows, its `seq` becomes null, which the table refuses.
_APPEND = """
INSERT INTO log (object_id, seq, packed, parts_in, collections)
SELECT object_id,
       CASE WHEN NOT follows_stored OR (SELECT true FROM log WHERE object_id = new.object_id AND seq = new.seq - 1)
            THEN seq END,
       packed, parts_in, collections
FROM unnest($n::log_row[]) AS new
"""
_WRITES = {
    "log": _APPEND,
    "keys": _insert("idempotency_keys", "digest, fingerprint, object_id, request, created_ms, seq"),
    "late outcomes": _RENEW_KEYS,
    "callback events": _insert("callback_events", "event_key, intent"),
    "calls": _insert(
        "calls_in_flight",
        "due_real_ms, intents, seqs",
        "due_real_ms, string_to_array(intents, ' '), string_to_array(seqs, ' ')::integer[]",
    ),
    "new intents": _insert("intents", f"merchant, id, {_INTENT}"),
    "intents": _upsert("intents", "merchant, id", _INTENT),
    "new operations": _insert("operations", f"id, {_OPERATION}"),
    "operations": _upsert("operations", "id", _OPERATION),
    "new disputes": _insert("disputes", "id, merchant, intent"),
    "customers": _upsert("customers", "id", "merchant, email_key"),
    "methods": _upsert("payment_methods", "id", "merchant, customer"),
    "sessions": _upsert("checkout_sessions", "id", "merchant, intent, status_key, customer, email_key", had_body=False),
    "products": _upsert("products", "id", "merchant, active, shippable, type, url", had_body=False),
    "prices": _upsert("prices", "id", "merchant, product, active, currency, lookup_key", had_body=False),
    "imported ids": _insert("imported_ids", "old_key, id"),
}


def scoped(scope: str, value: str | None) -> str | None:
    """Prefixes a value that is unique only within a merchant or a provider, so that one column can index it."""
    return value and f"{scope} {value}"


def statement_for(commits: Sequence[Commit], first_inquiry_ms: int) -> tuple[str, list[list[Row]]]:
    batch = _Batch(first_inquiry_ms)
    batch.add(commits)
    rows = batch.finish()
    used = tuple([name for name in _WRITES if name in rows])
    return _statement(used), [rows[name] for name in used]


class _Batch:
    def __init__(self, first_inquiry_ms: int) -> None:
        self._first_inquiry_ms = first_inquiry_ms
        self._rows: dict[str, list[Row]] = defaultdict(list)
        self._calls: dict[int, list[Intent]] = defaultdict(list)

    def add(self, commits: Sequence[Commit]) -> None:
        rows = self._rows
        for commit in commits:
            for record in commit.records:
                if isinstance(record, PaymentRecord):
                    assert commit.change is not None
                    before, after = commit.change
                    self._add_payment(record, before, after)
                else:
                    self._add_other(record)
            if key := commit.key:
                at_ms, seq = key.committed_ms or record.at_ms, record.subject.seq
                rows["keys"].append((key.digest, key.fingerprint, key.object_id, key.request, at_ms, seq))
            if commit.callback_event:
                rows["callback events"].append((commit.callback_event, record.subject.id))

    def finish(self) -> dict[str, list[Row]]:
        rows = self._rows
        for span, intents in self._calls.items():
            ids, seqs = " ".join([each.id for each in intents]), " ".join([str(each.seq) for each in intents])
            rows["calls"].append(((span + 1) * CALLS_ROW_SPAN_MS + SENDER_GRACE_MS, ids, seqs))
        # Every writer takes its locks in the same order, and on the log first, so writers queue and do not deadlock.
        rows["log"].sort(key=_first_column)
        if "keys" in rows:
            rows["keys"].sort(key=_first_column)
        return rows

    def _add_payment(self, record: PaymentRecord, before: Payment, after: Payment) -> None:
        rows, intent = self._rows, record.intent
        parts_in = sorted({seq for _, seq in after.earlier_parts}) if after.earlier_parts else None
        rows["log"].append((intent.id, intent.seq, pack(record), parts_in, intent.collections and True, intent.seq > 1))

        row = self._intent_row(after)
        inquire_at_ms, expire_at_ms = row[-2], row[-1]
        if intent.seq == 1:
            rows["new intents"].append(row)
        # the resolver may have postponed a timer
        elif inquire_at_ms or expire_at_ms or row != self._intent_row(before):
            rows["intents"].append(row)
        if intent.pending_since_ms is not None and inquire_at_ms is None:
            deadline_ms = min([each.deadline_real_ms for each in after.operations if each.state is _SENDING])
            self._calls[deadline_ms // CALLS_ROW_SPAN_MS].append(intent)

        if intent.session is not None:
            row, was = _session_row(intent, intent.session), before.intent
            if intent.seq == 1 or was.session is None or row != _session_row(was, was.session):
                rows["sessions"].append(row)

        new, changed = [], []
        for operation in record.operations:
            row = _operation_row(intent, operation)
            for earlier in before.operations:
                if earlier.id == operation.id:
                    if row != _operation_row(intent, earlier):
                        changed.append(row)
                    if record.request is None and earlier.state in OPEN_STATES:
                        self._renew_key(operation, after, record.at_ms)
                    break
            else:
                new.append(row)
        if changed:  # in one insert, so that an attempt has failed before the one that takes over from it is live
            rows["operations"] += changed + new
        elif new:
            rows["new operations"] += new
        for dispute in record.disputes:
            if all(each.id != dispute.id for each in before.disputes):
                rows["new disputes"].append((dispute.id, intent.merchant, intent.id))

    def _renew_key(self, operation: Operation, payment: Payment, at_ms: int) -> None:
        """Restarts the lifetime of the idempotency key of an operation that ends late.

        Keys are indexed by time and not by request. A key's time is that of its request's first operation of this kind,
        because a void that precedes a replacement attempt is committed without the key.
        """
        if operation.request and operation.state not in OPEN_STATES:
            own = operation.request, operation.kind
            first_ms = min([created_ms(each.id) for each in payment.operations if (each.request, each.kind) == own])
            if at_ms > first_ms + LATE_OUTCOME_MS:
                self._rows["late outcomes"].append((operation.request, first_ms, at_ms))

    def _intent_row(self, payment: Payment) -> Row:
        """An operation in flight sets no inquiry timer. `calls_in_flight` covers it."""
        intent = payment.intent
        since_ms = inquire_at_ms = None
        if intent.pending_since_ms is not None:
            for operation in payment.operations:
                if operation.state in _AWAITED:
                    since_ms = intent.pending_since_ms
                    inquire_at_ms = since_ms + self._first_inquiry_ms
        order_key = intent.order_reference and scoped(intent.merchant, intent.order_reference)
        status = intent.status if order_key or inquire_at_ms else None
        expire_at_ms = expiry_due_ms(intent) if intent.expires_ms or intent.session else None
        return intent.merchant, intent.id, status, intent.customer, order_key, since_ms, inquire_at_ms, expire_at_ms

    def _add_other(self, record: Record) -> None:
        subject, log = record.subject, self._rows["log"]
        follows_stored = subject.seq > 1 and not (log and log[-1][0] == subject.id)
        log.append((subject.id, subject.seq, pack(record), None, None, follows_stored))
        if record.evidence and record.source is Source.IMPORT:
            self._rows["imported ids"].append((scoped(subject.merchant, record.evidence), subject.id))
        if isinstance(record, CustomerRecord):
            customer = record.subject
            listed = (None, None) if customer.deleted else (subject.merchant, scoped(subject.merchant, customer.email))
            self._rows["customers"].append((customer.id, *listed))
        elif isinstance(subject, Product) and not subject.inline:
            self._rows["products"].append(_product_row(subject))
        elif isinstance(subject, Price) and not subject.inline:
            self._rows["prices"].append(_price_row(subject))
        elif isinstance(record, MethodRecord):
            methods = self._rows["methods"]
            # A test card is made and attached in one commit, and one statement may write a row only once.
            if methods and methods[-1][0] == subject.id:
                methods.pop()
            methods.append((subject.id, subject.merchant, record.subject.customer))


def _session_row(intent: Intent, session: CheckoutSession) -> Row:
    merchant = intent.merchant
    status_key, email_key = scoped(merchant, session.status), scoped(merchant, session.buyers_email)
    return session.id, merchant, intent.id, status_key, intent.customer, email_key


def _product_row(product: Product) -> Row:
    merchant, given = None if product.deleted else product.merchant, product.details.get
    return product.id, merchant, product.active, given("shippable"), given("type", "service"), given("url")


def _price_row(price: Price) -> Row:
    lookup_key = scoped(price.merchant, price.lookup_key)
    return price.id, price.merchant, price.product, price.active, price.currency, lookup_key


def _operation_row(intent: Intent, operation: Operation) -> Row:
    failed = operation.state is _FAILED
    return (
        operation.id,
        intent.merchant,
        intent.id,
        operation.kind,
        "failed" if failed else "live",
        operation.amount,
        operation.refunded and operation.captured,
        (operation.kind is _AUTHORIZE and not failed) or None,
        operation.attempt,
        operation.customer,
        operation.prepared and scoped(operation.provider, operation.prepared),
    )


@cache
def _statement(writes: tuple[str, ...]) -> str:
    # PostgreSQL runs the main statement, here the log's, before data-modifying parts that nothing reads.
    log, *others = [_WRITES[name].replace("$n", f"${place}") for place, name in enumerate(writes, 1)]
    parts = ", ".join(f"part{place} AS ({insert})" for place, insert in enumerate(others))
    return f"WITH {parts} {log}" if others else log
