"""What a payment did to the books."""

from gateway.books.ledger import parking
from gateway.books.ledger.chart import full_name
from gateway.books.ledger.facts import Unpostable, facts_of
from gateway.books.ledger.reading import transactions_of
from gateway.core.money import format_money
from gateway.inspection.case import Case, Section


async def ledger(case: Case) -> Section:
    books, intent_id = case.stores.books, case.payment.intent.id
    if books is None:
        return Section(None, ["Not read, because the settings do not name the books."])
    transactions = [posted.transaction for posted in await transactions_of(books, intent_id)]
    parked = await parking.waiting(books, intent_id)
    posted_ids = {each.fact.event_id for each in transactions}
    unposted = [event_id for event_id in _event_ids(case) if event_id not in posted_ids]
    lines = []
    for each in transactions:
        lines.append(f"{each.fact.kind} of {each.fact.source}, in {each.period} by the rules {each.rules}")
        for line in sorted(each.lines, key=lambda line: line.amount < 0):
            side, money = "debit " if line.amount > 0 else "credit", format_money(abs(line.amount), line.currency)
            lines.append(f"  {side}  {money:>14}  {full_name(line.account, line.holder)}")
    lines += [f"not posted yet: {event_id}" for event_id in unposted]
    lines += [f"parked at position {each.position} of {each.log}: {each.cause}" for each in parked]
    return Section({"transactions": transactions, "unposted": unposted, "parked": parked}, lines)


def _event_ids(case: Case) -> list[str]:
    ids = []
    for record in case.records:
        try:
            ids += [fact.event_id for fact in facts_of(record)]
        except Unpostable:
            ids.append(f"{record.intent.id}, record {record.intent.seq}")
    return ids
