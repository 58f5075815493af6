"""The balances and statement lines that the poster's hook maintains, and the queries that read them."""

import itertools

import asyncpg
import msgspec
import pytest
from msgspec.structs import replace

from gateway.books.projections import statements
from gateway.books.projections.balances import MerchantBalance, balances_of
from gateway.books.projections.comparison import compare_with_rebuild
from gateway.books.projections.statements import StatementFilter, find_lines, list_lines
from gateway.core.settings import Store
from gateway.events.statement_line import KINDS, expected_lines, line_id
from gateway.storage.database import Database
from tests.payments.test_late_outcome_rules import Scenario
from tests.support.books import BOOKS, TERMS, payment, refund
from tests.support.ledger_records import dispute, failed_refund, history, movement, payout, release, rules_with

A = StatementFilter("acct_a")


async def post(ledger, *records):
    await ledger.append_to_books_log(*records)
    return await ledger.balances()


async def lines(books, wanted=A):
    return await list_lines(books, wanted, 10_000, from_oldest=True)


async def test_money_is_pending_until_it_is_released_and_a_shortfall_is_a_negative_available_balance(ledger):
    await ledger.start_poster()
    started, paid = payment(10_000)
    await post(ledger, started, paid, refund(paid, 3_000))
    assert await balances_of(ledger.books, ["acct_a", "acct_z"]) == [MerchantBalance("acct_a", "usd", 9_764, -3_000)]
    charge, back = (each.line for each in await lines(ledger.books))
    assert (charge.amount, charge.tax, charge.net, charge.pending) == (10_000, 36, 9_764, True)
    assert charge.available_ms == paid.at_ms + 2 * 86_400_000
    assert (back.amount, back.net, back.pending) == (-3_000, -3_000, False)

    await post(ledger, released := release(paid, at_ms=paid.at_ms + 5))
    assert await balances_of(ledger.books, ["acct_a"]) == [MerchantBalance("acct_a", "usd", 0, 6_764)]
    [found] = await find_lines(ledger.books, "acct_a", [charge.id])
    assert found.line == replace(charge, pending=False, available_ms=released.at_ms)
    assert await find_lines(ledger.books, "acct_b", [charge.id]) == []


async def test_a_payments_expected_lines_are_the_ones_that_get_posted(ledger):
    await ledger.start_poster()
    paid, free = payment()[1], payment(50, terms=replace(TERMS, fixed=50))[1]
    started = refund(paid, 1_000)
    started = replace(started, operations=(paid.operations[0], replace(started.operations[1], attempt="ch_1")))
    started = replace(started, operations=(paid.operations[0], replace(started.operations[1], fee_returned=20)))
    failed = failed_refund(started)
    opened, won = dispute(failed, 700, "won")
    await post(ledger, paid, started, failed, opened, won, free)
    parts = (*failed.operations, *won.disputes, *free.operations)
    posted = [each.line for each in await lines(ledger.books)]
    assert len(posted) == 6
    assert set(posted) == {line for part in parts for line in expected_lines(part, "usd")}


async def test_a_payout_lists_what_became_available_since_the_one_before(ledger):
    await ledger.start_poster()
    first, second, late = (payment(10_000)[1] for _ in range(3))
    failed, paid = payout(9_764, "failed"), payout(19_028, "paid")
    await post(ledger, first, second, late, release(first), *failed, refund(first, 500), release(second), *paid)
    await post(ledger, release(late))

    async def taken(records):
        found = await lines(ledger.books, replace(A, payout=records[0].subject.id))
        return sorted((each.line.kind, each.line.net) for each in found)

    assert await taken(failed) == [("payment_captured", 9_764)]
    assert await taken(paid) == [("payment_captured", 9_764), ("payout_failed", 9_764), ("refund_created", -500)]
    assert await lines(ledger.books, StatementFilter("acct_b", payout=paid[0].subject.id)) == []


async def test_over_any_history_the_lines_agree_with_the_ledger_each_payout_and_a_rebuild(ledger):
    await ledger.start_poster()
    records = history(600)
    for start in range(0, len(records), 400):
        accounts = await post(ledger, *records[start : start + 400])
    assert accounts
    everything = await lines(ledger.books)
    assert {each.line.kind for each in everything} == set(KINDS) - {"adjustment"}
    for balance in await balances_of(ledger.books, ["acct_a"]):
        own = [each.line for each in everything if each.line.currency == balance.currency]
        assert sum(each.net for each in own if each.pending) == balance.pending
        assert sum(each.net for each in own if not each.pending) == balance.available
    for own in await lines(ledger.books, replace(A, kinds=["payout_instructed"])):
        taken = await lines(ledger.books, replace(A, payout=own.line.source))
        assert sum(each.line.net for each in taken) == -own.line.net
        assert taken == [each for each in everything if each.payout == own.line.source]
    assert (await compare_with_rebuild(ledger.books, 0)).differences == 0

    middle, source = everything[len(everything) // 2].position, everything[9].line.source
    for currency, kinds, ends, only in itertools.product(
        (None, "jpy"),
        (KINDS, ["refund_created", "dispute_won"]),
        ({}, {"above": middle}, {"below": middle}),
        ({}, {"source": source}, {"payout": everything[9].payout}),
    ):
        wanted = StatementFilter("acct_a", currency, kinds, **ends, **only)
        expected = [each for each in everything if wanted.matches(each)]
        assert await list_lines(ledger.books, wanted, 7, from_oldest=True) == expected[:7]
        assert await list_lines(ledger.books, wanted, 7, from_oldest=False) == expected[::-1][:7]


async def test_any_other_fact_that_moves_a_merchants_money_is_an_adjustment_on_each_side(ledger):
    await ledger.start_poster()
    await post(ledger, *payment())
    rule = {"debit": {"merchant_available": "amount"}, "credit": {"merchant_pending": "amount"}}
    changed = rules_with(["provider_charged"], provider_charged=rule)
    await ledger.promote(changed)
    await post(ledger, movement("provider_charged", 250, "acct_a", provider="card_a"))
    found = [each.line for each in await lines(ledger.books, replace(A, kinds=["adjustment"]))]
    assert [(each.net, each.pending, each.source) for each in found] == [(250, True, ""), (-250, False, "")]
    assert [each.line for each in await find_lines(ledger.books, "acct_a", [found[0].id])] == found[:1]
    assert (await compare_with_rebuild(ledger.books, 0)).differences == 0


async def test_neither_the_poster_nor_the_api_can_write_to_the_projections(ledger):
    async with Database(Store(ledger.store.reader_url), BOOKS) as reader:
        assert await lines(reader) == []
        for books, sql in itertools.product(
            (reader, ledger.books),
            (
                "UPDATE merchant_balances SET available = 1",
                "DELETE FROM merchant_lines",
                "INSERT INTO projections_1.balances VALUES ('acct_a', 'usd', 1, 1)",
                "SELECT show_projections(1)",
            ),
        ):
            with pytest.raises(asyncpg.InsufficientPrivilegeError):
                await books.fetch(sql)
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await reader.fetch("SELECT begin_projection_build()")


def walk(plan):
    yield plan
    for each in plan.get("Plans", ()):
        yield from walk(each)


async def test_no_read_grows_with_history_even_by_a_plan_made_while_there_was_none(ledger):
    async with Database(Store(ledger.store.reader_url), BOOKS) as reader, reader.connection() as connection:
        queries = {
            "newest": statements._NEWEST_LINES,
            "oldest": statements._OLDEST_LINES,
            "paid": statements._NEWEST_LINES_OF_PAYOUT,
            "by_id": statements._LINES_BY_ID,
        }
        for name, sql in queries.items():
            await connection.execute(f"PREPARE {name} AS {sql}")

        async def lines_read(name, *arguments):
            sql = f"EXPLAIN (ANALYZE, FORMAT JSON) EXECUTE {name}({', '.join(map(repr, arguments))})"
            [whole] = msgspec.json.decode(await connection.fetchval(sql.replace("None", "NULL")))
            scans = [each for each in walk(whole["Plan"]) if each.get("Relation Name") == "lines"]
            rows = sum((s["Actual Rows"] + s.get("Rows Removed by Filter", 0)) * s["Actual Loops"] for s in scans)
            return rows, sum(each["Shared Hit Blocks"] + each["Shared Read Blocks"] for each in scans)

        async def worst(middle, cycle, charge):
            kinds, ends = "{" + ",".join(KINDS) + "}", ((0, 0, 0), (statements.END_MS, 0, 0))
            costs = [
                await lines_read("newest", "acct_a", None, kinds, 11, *ends[0], *ends[1]),
                await lines_read("newest", "acct_a", None, kinds, 11, *ends[0], *middle),
                await lines_read("oldest", "acct_a", "usd", kinds, 11, *middle, *ends[1]),
                await lines_read("newest", "acct_a", None, "{refund_created}", 11, *ends[0], *ends[1]),
                await lines_read("paid", "acct_a", "usd", kinds, 11, *ends[0], *ends[1], cycle),
                await lines_read("paid", "acct_a", "usd", kinds, 11, *ends[0], *ends[1], 0),
                await lines_read("by_id", "acct_a", "{" + line_id(charge) + "}"),
            ]
            return max(rows for rows, _ in costs), max(pages for _, pages in costs)

        await worst((1, 0, 0), 0, "ch_0")
        await ledger.start_poster()
        now_ms = ledger.clock.now_ms()
        paid = [payment(at_ms=now_ms - 4_000 + n)[1] for n in range(4_000)]
        early = [paid[0], refund(paid[0], 1), release(paid[0]), *payout(9_763)]
        await post(ledger, *early, *paid[1:], release(*paid[1:]))
        everything = await lines(ledger.books)
        async with Database(Store(ledger.store.owner_url), BOOKS) as owner:
            for sql in ("SELECT 1", "ANALYZE projections_1.lines, projections_1.balances"):  # which makes a new plan
                await owner.fetch(sql)
                middle = everything[2_000]
                rows, pages = await worst(middle.position, middle.cycle, middle.line.source)
                assert 11 <= rows <= 20
                assert pages <= 60  # a few for each kind, where reading one index whole would take 30


async def test_a_reversed_capture_leaves_no_line_pending(ledger):
    await ledger.start_poster()
    story = Scenario(now_ms=ledger.clock.now_ms() - 17 * 86_400_000)
    story.adyen_says("CAPTURE_FAILED")
    story.adyen_is_silent(days=16)
    await post(ledger, *story.records)
    found = await lines(ledger.books, StatementFilter(story.payment.intent.merchant))
    assert [(each.line.net, each.line.pending) for each in found] == [(1_073, False), (-1_073, False)]
    assert (await compare_with_rebuild(ledger.books, 0)).differences == 0
