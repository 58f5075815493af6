"""The sections of `explain` that come from the books: from the ledger, through settlement, to the payout."""

from gateway.books.bank.payment_trace import trace_deposits
from gateway.books.breaks.register import breaks_about
from gateway.books.ledger.chart_of_accounts import full_account_name
from gateway.books.ledger.poster import parked_records
from gateway.books.ledger.queries.journal import transactions_of
from gateway.books.ledger.rules.facts import UnpostableRecord, facts_of
from gateway.books.payouts.operator_queries import payouts_of_lines
from gateway.books.settlement.payment_trace import TracedLine, trace_settlement
from gateway.core.money import format_money
from gateway.events.objects import Dispute, Operation
from gateway.events.statement_line import expected_lines
from gateway.inspection.explain.context import PaymentContext, ReportSection

_NO_BOOKS = ReportSection(None, ["Not read, because the settings do not name the books."])


async def ledger_section(context: PaymentContext) -> ReportSection:
    books, intent_id = context.stores.books, context.payment.intent.id
    if books is None:
        return _NO_BOOKS
    transactions = [posted.transaction for posted in await transactions_of(books, intent_id)]
    parked = await parked_records.list_waiting(books, intent_id)
    posted_ids = {each.fact.event_id for each in transactions}
    unposted = [event_id for event_id in _event_ids(context) if event_id not in posted_ids]
    lines = []
    for each in transactions:
        lines.append(f"{each.fact.kind} of {each.fact.source}, in {each.period} by the rules {each.rules}")
        for line in sorted(each.lines, key=lambda line: line.amount < 0):
            side, money = "debit " if line.amount > 0 else "credit", format_money(abs(line.amount), line.currency)
            lines.append(f"  {side}  {money:>14}  {full_account_name(line.account, line.holder)}")
    lines += [f"not posted yet: {event_id}" for event_id in unposted]
    lines += [f"parked at position {each.position} of {each.log}: {each.cause}" for each in parked]
    return ReportSection({"transactions": transactions, "unposted": unposted, "parked": parked}, lines)


def _event_ids(context: PaymentContext) -> list[str]:
    ids = []
    for record in context.records:
        try:
            ids += [fact.event_id for fact in facts_of(record)]
        except UnpostableRecord:
            ids.append(f"{record.intent.id}, record {record.intent.seq}")
    return ids


async def settlement_section(context: PaymentContext) -> ReportSection:
    books, payment = context.stores.books, context.payment
    if books is None:
        return ReportSection(None, [])
    found = await trace_settlement(books, context.part_ids)
    lines = [text for line in found.lines for text in _line_text(line)]
    if payment.intent.amount_received:
        lines += [] if found.lines else ["in no file yet"]
        lines.append(f"released to the merchant by {found.release}" if found.release else "not released yet")
    return ReportSection(found, lines)


def _line_text(line: TracedLine) -> list[str]:
    gross, cost = format_money(line.gross, line.currency), format_money(line.cost, line.currency)
    location = f"  line {line.number} of {line.run}, in batch {line.batch}"
    if line.promised is not None:
        seen = format_money(line.deposited or 0, line.currency)
        location += f": {seen} deposited of {format_money(line.promised, line.currency)}"
    return [f"{line.id} {line.state}: {line.type} of {line.item} for {gross}, costing {cost}", location]


async def bank_section(context: PaymentContext) -> ReportSection:
    if context.stores.books is None:
        return ReportSection(None, [])
    found = await trace_deposits(context.stores.books, context.part_ids)
    lines = [
        f"{each.line}: {format_money(each.amount, each.currency)} for batch {each.batch}, booked on {each.day} "
        f"in statement {each.statement} of {each.account}"
        for each in found
    ]
    return ReportSection(found, lines)


async def breaks_section(context: PaymentContext) -> ReportSection:
    if context.stores.books is None:
        return ReportSection(None, [])
    found = await breaks_about(context.stores.books, [context.payment.intent.id, *context.part_ids])
    lines = [f"{each.id}, {each.state}, {format_money(each.amount, each.currency)}: {each.cause}" for each in found]
    return ReportSection(found, lines)


async def payout_section(context: PaymentContext) -> ReportSection:
    books, payment = context.stores.books, context.payment
    if books is None:
        return _NO_BOOKS
    currency = payment.intent.currency
    parts: list[Operation | Dispute] = [*payment.operations, *payment.disputes]
    ids = [line.id for part in parts for line in expected_lines(part, currency)]
    found, lines = await payouts_of_lines(books, payment.intent.merchant, ids), []
    for each in found:
        what, payout = f"{format_money(each.net, currency)} of {each.source}", each.payout
        if payout is not None:
            total = format_money(payout.amount, currency)
            lines.append(f"{what} is in {payout.id}, of {total} for {payout.period}, which is {payout.status}")
        else:
            lines.append(f"{what} {'waits for the next payout' if each.available else 'is not available yet'}")
    return ReportSection(found, lines)
