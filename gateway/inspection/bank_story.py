"""Where the bank's statements show the money of a payment's batches."""

from gateway.books.bank.tracing import deposits_for
from gateway.core.money import format_money
from gateway.inspection.case import Case, Section


async def bank(case: Case) -> Section:
    books, payment = case.stores.books, case.payment
    if books is None:
        return Section(None, [])
    found = await deposits_for(books, [each.id for each in payment.operations] + [each.id for each in payment.disputes])
    lines = [
        f"{each.line}: {format_money(each.amount, each.currency)} for batch {each.batch}, booked on {each.day} "
        f"in statement {each.statement} of {each.account}"
        for each in found
    ]
    return Section(found, lines)
