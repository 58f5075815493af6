"""The sections of `explain` that come from a payment's own records."""

from gateway.core.clock import iso
from gateway.core.ids import created_ms
from gateway.core.money import format_money
from gateway.events.objects import OPEN_STATES, Dispute, Operation
from gateway.events.records import PaymentRecord, Source
from gateway.inspection.explain.context import PaymentContext, ReportSection
from gateway.payments.rules.confirmations import is_awaited
from gateway.payments.rules.expiry import expiry_due_ms
from gateway.wire.checkout_shapes import payment_status

_CALLBACKS = """
SELECT hash, provider, received_ms, state FROM callbacks WHERE hash = ANY($1::text[]) ORDER BY received_ms
"""
_SHOWN = ("customer", "payment_method", "order_reference", "description", "cancellation_reason")


async def summary_section(context: PaymentContext) -> ReportSection:
    intent = context.payment.intent
    facts = {"merchant": intent.merchant, "store": context.shard.name, "created": iso(created_ms(intent.id))}
    facts |= {name: getattr(intent, name) for name in _SHOWN}
    if debt := intent.collections:
        facts["collections"] = f"account {debt.account}, period {debt.period}"
    if intent.manual_confirmation:
        facts["confirmation"] = "manual, awaiting the second confirm" if is_awaited(context.payment) else "manual"
    if session := intent.session:
        facts["checkout_session"] = session.id
        facts["session_status"] = f"{session.status}, {payment_status(intent, session)}"
    headline = f"{intent.id}  {intent.status}"
    if not intent.is_setup:
        asked, received = (format_money(each, intent.currency) for each in (intent.amount, intent.amount_received))
        headline += f"  {asked}, of which {received} received ({intent.capture_method} capture)"
    data = {"id": intent.id, "object": intent.kind, "status": intent.status, "amount": intent.amount}
    data |= {"amount_received": intent.amount_received, "currency": intent.currency, "metadata": intent.metadata}
    lines = [f"{name.replace('_', ' ')}: {value}" for name, value in facts.items() if value]
    return ReportSection(data | facts, [headline, *lines, *(f"metadata[{k}]: {v}" for k, v in intent.metadata.items())])


async def operations_section(context: PaymentContext) -> ReportSection:
    ordered = sorted(context.payment.operations, key=lambda each: created_ms(each.id))
    lines = []
    for each in ordered:
        card = each.card and f"{each.card.brand} ending {each.card.last4}"
        refunded = each.refunded and f"{format_money(each.refunded, each.currency)} refunded"
        reference = each.provider_ref and f"the provider's {each.provider_ref}"
        remarks = (card, reference, refunded, each.doubted and "has been unknown", each.motive)
        lines.append(_operation_line(each))
        if text := "; ".join(remark for remark in remarks if remark):
            lines.append(f"    {text}")
    return ReportSection([_operation_data(each) for each in ordered], lines)


async def disputes_section(context: PaymentContext) -> ReportSection:
    found, currency = context.payment.disputes, context.payment.intent.currency
    return ReportSection(found, [_dispute_line(each, currency) for each in found])


async def timeline_section(context: PaymentContext) -> ReportSection:
    lines = []
    for record in context.records:
        intent = record.intent
        lines.append(f"{iso(record.at_ms)}  {record.source}: {', '.join(record.signals)} -> {intent.status}")
        details = [
            *map(_operation_line, record.operations),
            *(_dispute_line(each, intent.currency) for each in record.disputes),
            record.note and f"ignored: {record.note}",
            record.evidence and f"evidence {record.evidence}",
            record.source is Source.REQUEST and _request_line(record),
        ]
        lines += [f"    {detail}" for detail in details if detail]
    return ReportSection([_record_data(record) for record in context.records], lines)


async def callbacks_section(context: PaymentContext) -> ReportSection:
    hashes = [record.evidence for record in context.records if record.source is Source.CALLBACK]
    rows = await context.stores.control.fetch(_CALLBACKS, hashes) if hashes else []
    data = [{"hash": row[0], "provider": row[1], "received": iso(row[2]), "state": row[3]} for row in rows]
    lines = ["{received}  {provider}  {state}  {hash}".format_map(each) for each in data]
    lost = sorted({str(each) for each in hashes} - {row[0] for row in rows})
    data += [{"hash": each, "provider": None, "received": None, "state": "missing"} for each in lost]
    return ReportSection(data, lines + [f"missing from the store: {each}" for each in lost])


async def pending_section(context: PaymentContext) -> ReportSection:
    intent, providers = context.payment.intent, context.stores.settings.providers
    waiting = [each for each in context.payment.operations if each.state in OPEN_STATES]
    # The timer also runs for a provider that takes no inquiries, but then it asks nothing.
    asked = [each for each in waiting if each.provider in providers and providers[each.provider].inquiry]
    next_inquiry = iso(context.inquire_at_ms) if asked and context.inquire_at_ms else None
    expires_ms = intent.expires_ms or expiry_due_ms(intent)
    expires = iso(expires_ms) if context.expire_at_ms and expires_ms else None
    lines = []
    for each in waiting:
        plan = "it waits for a callback or a settlement file, as its provider cannot be asked"
        if each in asked:
            plan = f"{each.provider} will next be asked at {next_inquiry}" if next_inquiry else "it has no timer"
        lines.append(f"{each.kind} {each.id} is {each.state}; {plan}")
    if expires:
        what = "The action asked of the buyer" if intent.action else "The authorization"
        lines.append(f"{what if intent.expires_ms else 'The Checkout Session'} expires at {expires}")
    lines += [
        f"News of dispute {notice.provider_ref} ({notice.status}) waits for the money" for notice in intent.parked
    ]
    data = {"operations": [each.id for each in waiting], "next_inquiry": next_inquiry, "expires": expires}
    return ReportSection(data | {"parked": intent.parked}, lines or ["Nothing."])


def _operation_line(operation: Operation) -> str:
    amount = f" of {format_money(operation.amount, operation.currency)}" if operation.amount else ""
    text = (operation.outcome, operation.reason, operation.raw_code and f"raw code {operation.raw_code}")
    result = ", ".join(filter(None, text))
    line = f"{operation.id}  {operation.kind}{amount} at {operation.provider}: {operation.state}"
    return f"{line} ({result})" if result else line


def _dispute_line(dispute: Dispute, currency: str) -> str:
    return f"{dispute.id}  dispute of {format_money(dispute.amount, currency)} ({dispute.reason}): {dispute.status}"


def _request_line(record: PaymentRecord) -> str | None:
    return f"{record.request}, idempotency key {record.idempotency_key}" if record.idempotency_key else record.request


def _operation_data(operation: Operation) -> dict[str, object]:
    """Not the whole operation, which holds the card's token and the buyer's address."""
    names = ("id", "kind", "state", "amount", "currency", "provider", "provider_ref", "outcome", "reason", "raw_code")
    data = {name: getattr(operation, name) for name in (*names, "doubted", "captured", "refunded", "attempt", "motive")}
    return data | {"card": operation.card and {"brand": operation.card.brand, "last4": operation.card.last4}}


def _record_data(record: PaymentRecord) -> dict[str, object]:
    names = ("source", "signals", "request", "idempotency_key", "evidence", "note")
    return {
        "seq": record.intent.seq,
        "at": iso(record.at_ms),
        "status": record.intent.status,
        **{name: getattr(record, name) for name in names},
        "operations": [_operation_data(each) for each in record.operations],
        "disputes": [{"id": each.id, "status": each.status} for each in record.disputes],
    }
