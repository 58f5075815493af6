"""The breaks that concern a payment."""

from gateway.books.breaks.register import breaks_about
from gateway.core.money import format_money
from gateway.inspection.case import Case, Section


async def breaks(case: Case) -> Section:
    if case.stores.books is None:
        return Section(None, [])
    parts = (case.payment.intent.id, *(each.id for each in case.payment.operations))
    found = await breaks_about(case.stores.books, [*parts, *(each.id for each in case.payment.disputes)])
    lines = [f"{each.id}, {each.state}, {format_money(each.amount, each.currency)}: {each.cause}" for each in found]
    return Section(found, lines)
