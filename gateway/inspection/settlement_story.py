"""What the provider's files said of a payment, and whether its money has arrived and been released."""

from gateway.books.settlement.tracing import TracedLine, trace
from gateway.core.money import format_money
from gateway.inspection.case import Case, Section


async def settlement(case: Case) -> Section:
    books, payment = case.stores.books, case.payment
    if books is None:
        return Section(None, [])
    found = await trace(books, [each.id for each in payment.operations] + [each.id for each in payment.disputes])
    lines = [text for line in found.lines for text in _line_text(line)]
    if payment.intent.amount_received:
        lines += [] if found.lines else ["in no file yet"]
        lines.append(f"released to the merchant by {found.release}" if found.release else "not released yet")
    return Section(found, lines)


def _line_text(line: TracedLine) -> list[str]:
    gross, cost = format_money(line.gross, line.currency), format_money(line.cost, line.currency)
    place = f"  line {line.number} of {line.run}, in batch {line.batch}"
    if line.promised is not None:
        seen = format_money(line.deposited or 0, line.currency)
        place += f": {seen} deposited of {format_money(line.promised, line.currency)}"
    return [f"{line.id} {line.state}: {line.type} of {line.item} for {gross}, costing {cost}", place]
