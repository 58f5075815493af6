"""The run, from proved books to the bank's folder and back."""

import asyncio

import asyncpg
import pytest

from gateway.books.ledger.poster import parked_records
from gateway.books.ledger.rules.post import day_of
from gateway.books.payouts import jobs, operator_queries, run
from gateway.books.payouts.lifecycle import BankDebit, BankRejection, BankReturn
from gateway.books.payouts.orders import SkippedBalance
from gateway.books.payouts.run import BooksNotProved, run_payouts
from gateway.core.clock import DAY_MS
from gateway.core.errors import Refusal
from gateway.events.statement_line import line_id
from gateway.merchants.merchant import PayoutSchedule
from tests.support.books import refund
from tests.support.ledger_records import dispute


def paid(done):
    return [(each.merchant, each.amount, each.currency, each.status) for each in done.payouts]


async def set_open(office, account, revision, is_open):
    owner = await asyncpg.connect(office.ledger.store.owner_url)
    sql = "INSERT INTO account_revisions VALUES ($1, $2, 'liability', 'merchant', '', $3)"
    await owner.execute(sql, account, revision, is_open)
    await owner.close()


async def test_only_proved_books_pay_and_each_balance_leaves_once_in_a_period(office):
    shop = await office.merchant()
    await office.earn(shop)
    await office.earn(shop, 5_000, "jpy")
    await office.prove(off_by=1)
    with pytest.raises(BooksNotProved, match=r"differ by 0\.01 USD"):
        await run_payouts(office.settings, clock=office.clock)
    assert (await office.books.value("SELECT count(*) FROM payout_runs"), office.collect()) == (0, [])

    await office.prove()
    first, second = await asyncio.gather(*(run_payouts(office.settings, clock=office.clock) for _ in range(2)))
    assert paid(first) + paid(second) == [(shop, 4_882, "jpy", "pending"), (shop, 9_764, "usd", "pending")]
    assert sorted(amount for _, amount, _ in office.collect()) == ["4882", "97.64"]
    assert await office.available(shop) == 0

    await office.earn(shop, 1_000)
    assert (paid(await office.run()), office.collect()) == ([], [])
    assert paid(await office.run(days_later=1, scheduled=True)) == [(shop, 976, "usd", "pending")]
    assert paid(await office.run()) == [(shop, 976, "usd", "pending")]  # the scheduler's, reported once
    assert (paid(await office.run()), len(office.collect())) == ([], 1)
    assert await office.findings() == []


async def test_a_debt_is_netted_first_and_a_failed_payout_goes_out_again_in_a_later_period(office):
    shop = await office.merchant()
    sale = await office.earn(shop)
    await office.ledger.append_to_books_log(refund(sale, 10_000))
    assert (paid(await office.run()), await office.available(shop)) == ([], -236)
    second_sale = await office.earn(shop, 20_000)
    await office.ledger.append_to_books_log(dispute(second_sale, 1_000, "lost")[0])
    [first] = (await office.run(days_later=1)).payouts
    assert first.amount == 19_528 - 236 - 1_000
    lines = await operator_queries.payouts_of_lines(
        office.books, shop, [line_id(e.intent.attempt) for e in (sale, second_sale)]
    )
    assert [(each.net, each.payout) for each in lines] == [(9_764, first), (19_528, first)]

    rejection = BankRejection(first.key, "AC04", "Closed")
    assert await office.apply_bank_updates(rejection, rejection, BankRejection("NOTOURS")) == [True, True, False]
    assert await office.available(shop) == first.amount
    assert paid(await office.run()) == []
    [second] = (await office.run(days_later=1)).payouts
    debit, credit = BankDebit(second.key, first.amount, "usd"), BankReturn(second.key, first.amount, "usd", "AC06")
    assert await office.apply_bank_updates(debit, BankRejection(second.key, "AC06")) == [True, True]
    assert (await jobs.read_metrics(office.books, office.clock.now_ms())).alerts == {
        "the bank rejected payouts that it had paid": 1
    }
    assert await office.apply_bank_updates(credit, credit, debit) == [True, False, False]
    assert await office.available(shop) == first.amount

    history = await operator_queries.payout_history(office.books, second.key.lower())
    assert [each.change for each in history.changes] == ["created", "paid", "returned"]
    assert (history.payout.failure_code, (await office.ledger.balances())["client_bank"]) == ("AC06", 30_000)
    [third] = (await office.run(days_later=1)).payouts
    assert len({key for key, _, _ in office.collect()}) == 3
    assert await operator_queries.list_payouts(office.books, 5, shop, "pending") == [third]
    assert (await jobs.read_metrics(office.books, office.clock.now_ms() + 5 * DAY_MS)).payouts_unconfirmed == 1
    assert await office.findings() == []


async def test_schedules_are_followed_and_a_parked_record_holds_its_own_merchant_until_it_is_posted(office):
    tomorrow = day_of(office.clock.now_ms() + DAY_MS).isoweekday()
    weekly = PayoutSchedule("weekly", tomorrow)
    daily, paused = await office.merchant(), await office.merchant(payouts=PayoutSchedule("paused"))
    on_time, parked = await office.merchant(payouts=weekly), await office.merchant(payouts=weekly)
    for each in (daily, paused, on_time, parked):
        sale = await office.earn(each)
    await set_open(office, "dispute_reserve", 2, False)
    await office.ledger.append_to_books_log(dispute(sale, 100, "lost")[0])
    assert [each.merchant for each in (await office.run()).payouts] == [daily]

    late = await office.run(days_later=2)  # nothing ran on the payday itself
    assert [each.merchant for each in late.payouts] == [on_time]
    assert late.skipped == [SkippedBalance(parked, "usd", "parked_record")]
    assert (await jobs.read_metrics(office.books, office.clock.now_ms())).payouts_skipped == 1

    await set_open(office, "dispute_reserve", 3, True)
    await parked_records.request_retry(office.books)
    await office.ledger.balances()
    await office.earn(on_time)
    assert paid(await office.run(days_later=1)) == [(parked, 9_664, "usd", "pending")]
    assert [each.merchant for each in (await office.run(days_later=5)).payouts] == [on_time]


async def test_the_orders_of_a_run_that_gave_up_never_become_payouts(office, monkeypatch):
    shop = await office.merchant()
    await office.earn(shop)
    await office.ledger.stop_posters()
    await office.ledger.start_poster(tasks=())
    monkeypatch.setattr(run, "POSTER_WAIT_S", 0)
    with pytest.raises(Refusal, match="The poster has not made 1 of the payouts"):
        await office.run()
    monkeypatch.setattr(run, "POSTER_WAIT_S", 60)
    await office.ledger.stop_posters()
    await office.ledger.start_poster()
    await office.earn(shop)  # posted only after the new poster's first round of duties
    assert await office.available(shop) == 2 * 9_764
    assert paid(await office.run()) == [(shop, 2 * 9_764, "usd", "pending")]
