"""The report of a shard's recovery: what it rebuilt and what it could not, by merchant, with what is left to do."""

import contextlib
import sqlite3
from collections.abc import AsyncIterator, Iterator

import msgspec

from adapters.vocabulary import Step
from gateway.backoffice.recovery.report_line import RecoveryOutcome, ReportLine
from gateway.events.log import PAGE_RECORDS, LogEntry, TolerantLog, read_pages
from gateway.events.objects import OPEN_STATES, Dispute, Operation
from gateway.events.records import CustomerRecord, MethodRecord, Payment, PaymentRecord, Signal
from gateway.payments.engine import PaymentEngine
from gateway.payments.recovery.lost_items import LostItem, lost_in
from gateway.payments.recovery.runs import RecoveryRun
from gateway.payments.store.current import read_payments
from gateway.payments.store.shard import Shard

_CREATE_SCRATCH = "PRAGMA journal_mode = OFF; CREATE TABLE items (id TEXT PRIMARY KEY, merchant TEXT, body BLOB)"
_PUBLIC_KINDS = {"authorize": "charge"}  # as merchants know it

_DETAILS_LOST = "Tell the merchant that its card, customer and metadata are lost."
_HANDLE_LOST = "Its provider's handle for it is lost, so look it up, capture it or refund it at the provider."
_ASK_PROVIDER = (
    "Ask the provider what became of it, correct the books if money moved, and then run `tillgate restores dismiss`."
)
_NOTIFY_MERCHANT = "Tell the merchant, who may have to make the request again with a new key."


async def build_report(engine: PaymentEngine, shard: Shard, run: RecoveryRun) -> AsyncIterator[ReportLine]:
    with contextlib.closing(sqlite3.connect("")) as scratch:  # a temporary file, in which they are sorted
        scratch.executescript(_CREATE_SCRATCH)

        def add(line: ReportLine) -> None:
            row = line.id, line.merchant, msgspec.json.encode(line)
            scratch.execute("INSERT OR REPLACE INTO items VALUES (?, ?, ?)", row)

        async for lost in lost_in(shard.database, run.number):
            if not lost.moves_money:
                add(_line_for_lost_item(lost))
        log = TolerantLog(shard.database)
        async for page in read_pages(log, run.after_position, run.through_position, PAGE_RECORDS):
            records = [each.record for each in page if isinstance(each, LogEntry)]
            payments = {
                each.intent.id: each for each in await read_payments(shard.database, {r.subject.id for r in records})
            }
            for record in records:
                if isinstance(record, PaymentRecord):
                    for line in _lines_for_record(engine, record, payments[record.intent.id]):
                        add(line)
                elif isinstance(record, CustomerRecord | MethodRecord) and record.change in ("deleted", "detached"):
                    kind = str(record.__struct_config__.tag)
                    add(
                        ReportLine(
                            record.subject.merchant, record.subject.id, kind, "recovered", f"It is {record.change}."
                        )
                    )
        async for lost in lost_in(shard.database, run.number):
            if lost.moves_money:  # last, so that it replaces any other line with its id
                add(_line_for_lost_item(lost))
        for (body,) in scratch.execute("SELECT body FROM items ORDER BY merchant IS NULL, merchant, id"):
            yield msgspec.json.decode(body, type=ReportLine)


def _lines_for_record(engine: PaymentEngine, record: PaymentRecord, payment: Payment) -> Iterator[ReportLine]:
    """Describes each operation and dispute in its current state, not as this record has it."""
    intent = payment.intent
    if record.signals == (Signal.AGREED,):
        return
    if Signal.CANCELED in record.signals:
        yield ReportLine(intent.merchant, intent.id, intent.kind, "recovered", "It is canceled.", "", intent.id)
    # An attempt is written again with each of its refunds, captures and disputes.
    later = [each for each in record.operations if each.kind is not Step.AUTHORIZE]
    for operation in later if later or record.disputes else record.operations:
        yield _line_for_operation(engine, payment, payment.operation(operation.id))
    for dispute in record.disputes:
        yield _line_for_dispute(payment, payment.dispute(dispute.id))


def _line_for_operation(engine: PaymentEngine, payment: Payment, operation: Operation) -> ReportLine:
    intent, is_open, to_do = payment.intent, operation.state in OPEN_STATES, []
    detail = "Its outcome will come from its provider." if is_open else f"It {operation.state}."
    if operation.kind is Step.AUTHORIZE:
        provider = engine.providers.get(operation.provider)
        if provider and Step.PREPARE in provider.capabilities.steps and not operation.prepared:
            to_do.append(_HANDLE_LOST)
        if operation.recovered:
            to_do.append(_DETAILS_LOST)
    outcome: RecoveryOutcome = "pending" if is_open else "recovered"
    named = intent.merchant, operation.id, _PUBLIC_KINDS.get(operation.kind, operation.kind)
    return ReportLine(*named, outcome, detail, " ".join(to_do), intent.id, operation.amount, operation.currency)


def _line_for_dispute(payment: Payment, dispute: Dispute) -> ReportLine:
    intent = payment.intent
    to_do = "Tell the merchant that any answer to it is lost here." if dispute.status == "needs_response" else ""
    notes = f"Its status is {dispute.status}.", to_do
    return ReportLine(
        intent.merchant, dispute.id, "dispute", "recovered", *notes, intent.id, dispute.amount, intent.currency
    )


def _line_for_lost_item(lost: LostItem) -> ReportLine:
    detail = f"{lost.cause[0].upper()}{lost.cause[1:]}."
    outcome: RecoveryOutcome
    if lost.is_dismissed:
        outcome, to_do = "dismissed", ""
    elif lost.moves_money:
        outcome, to_do = "unrecovered", _ASK_PROVIDER
        detail += f" {lost.intent} is blocked." if lost.intent else " Older intents are blocked from repeating it."
    else:
        outcome, to_do = "lost", _NOTIFY_MERCHANT if lost.merchant else ""
    named = lost.merchant, lost.id, _PUBLIC_KINDS.get(lost.kind, lost.kind)
    return ReportLine(*named, outcome, detail, to_do, lost.intent, lost.amount, lost.currency)
