"""Two schedulers keep one timetable, against real books."""

import asyncio

from prometheus_client import REGISTRY

from gateway.books.closing.daily_close import closing_balances, recent_closes
from gateway.books.closing.jobs import DailySchedule


async def test_a_late_statement_is_followed_by_one_more_proof_and_one_payout_run(finance):
    ledger = finance.office.ledger
    schedulers = [DailySchedule(finance.settings, finance.books, ledger.logs, finance.clock) for _ in range(2)]

    async def at(time, days_later=0):
        finance.move_to(time, days_later)
        await asyncio.gather(*(each.run_due() for each in schedulers))
        verdicts = [each.proof.proved for each in reversed(await recent_closes(finance.books, 10))]
        return verdicts, await finance.books.value("SELECT count(*) FROM payout_runs")

    await finance.office.import_list()
    await finance.settle(await finance.sell())
    await ledger.balances()
    assert await at("06:00", days_later=2) == ([False], 0)
    assert REGISTRY.get_sample_value("tillgate_books_proved") == 0
    await finance.import_statement("0", "98.80", finance.line("98.80", "batch-000001"))
    assert await at("06:05") == ([False, True], 1)
    assert await at("23:00") == ([False, True], 1)
    assert [amount for _, amount, _ in finance.office.collect()] == ["97.64"]
    assert REGISTRY.get_sample_value("tillgate_books_proved") == 1
    closed = {each.name: each.balance for each in await closing_balances(finance.books, finance.day())}
    assert (closed["settlement_clearing:card_a"], sum(closed.values()), "client_bank" in closed) == (9_880, 0, False)

    assert await at("01:59", days_later=1) == ([False, True], 1)
    await finance.import_statement("98.80", "98.80")
    assert await at("02:00") == ([False, True, True], 1)
    assert await at("06:00") == ([False, True, True], 2)

    await finance.settle(await finance.sell("batch-000002"))
    await finance.import_statement("98.80", "197.60", finance.line("98.80", "batch-000002", days_ago=0), days_ago=0)
    assert await at("09:00") == await at("10:00") == ([False, True, True, True], 3)
    assert [amount for _, amount, _ in finance.office.collect()] == ["97.64"]
