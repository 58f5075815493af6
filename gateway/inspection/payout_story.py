"""Which payout took each of a payment's lines to the merchant's bank."""

from gateway.books.payouts.reading import payouts_of_lines
from gateway.core.money import format_money
from gateway.events.objects import Dispute, Operation
from gateway.events.statement import foreseen
from gateway.inspection.case import Case, Section


async def payout(case: Case) -> Section:
    books, payment = case.stores.books, case.payment
    if books is None:
        return Section(None, ["Not read, because the settings do not name the books."])
    currency = payment.intent.currency
    parts: list[Operation | Dispute] = [*payment.operations, *payment.disputes]
    ids = [line.id for part in parts for line in foreseen(part, currency)]
    found, lines = await payouts_of_lines(books, payment.intent.merchant, ids), []
    for each in found:
        what, carrier = f"{format_money(each.net, currency)} of {each.source}", each.payout
        if carrier is not None:
            total = format_money(carrier.amount, currency)
            lines.append(f"{what} is in {carrier.id}, of {total} for {carrier.period}, which is {carrier.status}")
        else:
            lines.append(f"{what} {'waits for the next payout' if each.available else 'is not available yet'}")
    return Section(found, lines)
