"""Loads the payment that `explain` reports on, from any of its ids, and defines a section of the report."""

from msgspec import Struct

from gateway.core.errors import Refusal, Unavailable, no_such
from gateway.core.ids import shard_of
from gateway.events.records import Payment, PaymentRecord
from gateway.inspection.stores import Stores
from gateway.payments.checks.records import latest
from gateway.payments.checks.stored import read_histories
from gateway.payments.rules.sessions import intent_ids_of
from gateway.payments.store.shard import Shard
from gateway.storage.database import Database


class PaymentContext(Struct, frozen=True):
    """What every section starts from: the payment, its records and its timers."""

    stores: Stores
    shard: Database
    payment: Payment
    records: list[PaymentRecord]
    inquire_at_ms: int | None
    expire_at_ms: int | None

    @property
    def part_ids(self) -> list[str]:
        return [each.id for each in self.payment.operations] + [each.id for each in self.payment.disputes]


class ReportSection(Struct, frozen=True):
    """`data` is for JSON and `lines` for people. Lines may hold users' text as it is: the command escapes them."""

    data: object
    lines: list[str]


async def load_payment(stores: Stores, any_id: str) -> PaymentContext:
    number = shard_of(any_id)
    if number is None or number >= len(stores.shards):
        raise no_such("payment", any_id)
    shard = stores.shards[number]
    owner = await Shard(number, shard, stores.settings.payments.first_inquiry_s).owner_of(any_id)
    candidates = intent_ids_of(any_id) if any_id.startswith("cs_") else [owner[1] if owner else any_id]
    found = await read_histories(shard, candidates)
    if not found:
        raise no_such("payment", any_id)
    [history] = found
    if None in history.records:
        raise Unavailable(f"{history.id} has a record that cannot be read. Run `tillgate audit`.")
    if not (records := history.payment_records()):
        raise Refusal(None, f"{any_id} is not part of a payment. Give the id of an intent, charge, refund or dispute.")
    row = history.rows.get(("intents", history.id), {})
    payment, inquire_at_ms = latest(records), row.get("inquire_at_ms")
    if inquire_at_ms is None and history.is_in_flight and (since_ms := payment.intent.pending_since_ms):
        # The resolver sets this timer if the call turns out to be lost.
        inquire_at_ms = since_ms + int(stores.settings.payments.first_inquiry_s * 1_000)
    return PaymentContext(stores, shard, payment, records, inquire_at_ms, row.get("expire_at_ms"))
