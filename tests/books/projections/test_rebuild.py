"""Rebuilding the projections, swapping them in, and the comparison that raises an alert."""

import asyncio

import pytest
from prometheus_client import REGISTRY
from structlog.testing import capture_logs

from gateway.books.projections import rebuild as rebuilding
from gateway.books.projections.balances import all_balances
from gateway.books.projections.checks import projections_follow_the_ledger
from gateway.books.projections.comparison import compare_with_rebuild, latest_comparison
from gateway.books.projections.jobs import EVERY_MS, compare_if_due
from gateway.books.projections.rebuild import BuildInProgress, fresh_build, rebuild_and_swap
from gateway.core.errors import Refusal
from gateway.core.settings import Store
from gateway.storage.database import Database
from tests.support.books import BOOKS
from tests.support.ledger_records import history

ONE_LINE = "WHERE number = (SELECT min(number) FROM merchant_lines WHERE cycle IS NOT NULL AND net > 0)"
PLANTED = {
    "UPDATE merchant_balances SET available = available + 1 WHERE merchant = 'acct_a' AND currency = 'usd'": 2,
    "INSERT INTO merchant_balances VALUES ('acct_z', 'usd', 0, 5)": 1,
    f"UPDATE merchant_lines SET tax = tax + 1 {ONE_LINE}": 2,
    f"UPDATE merchant_lines SET cycle = NULL {ONE_LINE}": 2,
    f"DELETE FROM merchant_lines {ONE_LINE}": 1,
    f"INSERT INTO merchant_lines SELECT * FROM merchant_lines {ONE_LINE}": 1,
    "DELETE FROM merchant_payout_marks WHERE number = (SELECT min(number) FROM merchant_payout_marks)": 1,
}


@pytest.fixture
async def owner(ledger):
    await ledger.append_to_books_log(*history(80))
    await ledger.start_poster()
    await ledger.balances()
    async with Database(Store(ledger.store.owner_url), BOOKS, bulk=True) as database:
        yield database


async def findings(ledger):
    return [each async for each in projections_follow_the_ledger(ledger.books)]


async def schemas(ledger):
    return [row[0] for row in await ledger.books.fetch("SELECT nspname FROM pg_namespace WHERE nspname ~ '^proj'")]


async def test_each_planted_difference_is_found_and_a_rebuild_removes_it(ledger, owner):
    for sql, rows in PLANTED.items():
        await owner.fetch(sql)
        assert (await compare_with_rebuild(ledger.books, 0)).differences == rows, sql
        assert {each.rule for each in await findings(ledger)} == {"projection_differs"}
        await rebuild_and_swap(ledger.books)
        assert await findings(ledger) == []
    assert (await compare_with_rebuild(ledger.books, 0)).differences == 0
    assert await schemas(ledger) == [f"projections_{1 + len(PLANTED)}"]


async def test_the_scheduler_compares_once_a_week_and_the_alert_lasts_until_a_rebuild(ledger, owner):
    async def differences_at(now_ms):
        await compare_if_due(ledger.books, now_ms)
        return REGISTRY.get_sample_value("tillgate_projection_differences")

    assert await differences_at(0) == 0
    await owner.fetch(next(iter(PLANTED)))
    assert [each.subject for each in await findings(ledger)] == ["acct_a"]  # the audit does not wait for the week
    assert await differences_at(EVERY_MS - 1) == 0
    with capture_logs() as logged:
        assert await differences_at(EVERY_MS) == 2
    assert [(each["log_level"], each["differences"]) for each in logged] == [("error", 2)]
    assert {each.only_in for each in (await latest_comparison(ledger.books)).examples} == {"live", "rebuilt"}
    assert await differences_at(EVERY_MS + 1) == 2
    await rebuild_and_swap(ledger.books)
    assert await differences_at(EVERY_MS + 2) == 0


async def test_swaps_and_comparisons_beside_a_live_poster_lose_nothing_and_fail_no_reader(ledger, monkeypatch):
    monkeypatch.setattr(rebuilding, "PAGE_TRANSACTIONS", 40)
    await ledger.start_poster()
    records = history(400)

    async def feed():
        for start in range(0, len(records), 20):
            await ledger.append_to_books_log(*records[start : start + 20])
            await asyncio.sleep(0.04)

    async def read():
        seen = 0
        async with Database(Store(ledger.store.reader_url), BOOKS, bulk=True) as reader:
            while not feeding.done():
                now = await reader.value("SELECT count(*) FROM merchant_lines")
                assert now >= seen
                seen = now
                await asyncio.sleep(0.005)

    feeding = asyncio.create_task(feed())
    reading = asyncio.create_task(read())
    while not feeding.done():
        await rebuild_and_swap(ledger.books)
        assert (await compare_with_rebuild(ledger.books, 0)).differences == 0
    await asyncio.gather(feeding, reading, ledger.balances())
    assert (await compare_with_rebuild(ledger.books, 0)).differences == 0
    assert await findings(ledger) == []


async def test_a_swap_includes_what_was_posted_after_the_build(ledger, owner):
    async with fresh_build(ledger.books) as build:
        await ledger.append_to_books_log(*history(40, seed=2))
        await ledger.balances()
        assert await build.connection.fetchval("SELECT swap_projections()") > build.through
    assert (await compare_with_rebuild(ledger.books, 0)).differences == 0


async def test_there_is_one_build_at_a_time_and_one_that_cannot_swap_changes_nothing(ledger, owner, monkeypatch):
    before = await all_balances(ledger.books)
    async with fresh_build(ledger.books):
        with pytest.raises(BuildInProgress):
            await rebuild_and_swap(ledger.books, wait_s=0)
        waiting = asyncio.create_task(compare_with_rebuild(ledger.books, 0))
        await asyncio.sleep(0.05)
    assert (await waiting).differences == 0
    monkeypatch.setattr(rebuilding, "SWAP_TRIES", 1)
    async with ledger.books.transaction() as reading:
        await all_balances(reading)
        with pytest.raises(Refusal, match="long query"):
            await rebuild_and_swap(ledger.books)
    assert await all_balances(ledger.books) == before
    assert await ledger.books.value("SELECT live FROM projection_version") == 1
