"""Paging a search over two shards, and estimating traffic from a sample."""

import asyncio
import contextlib

import pytest
from msgspec.structs import replace

from gateway.core.settings import Settings
from gateway.inspection import search
from gateway.inspection.stores import Stores
from gateway.inspection.traffic import Span, traffic
from gateway.storage.stores import shard_databases, shard_schema
from tests.support.books import payment
from tests.support.servers import fresh_store

START_MS, PAYMENTS = 1_800_000_000_000, 1_200


def _amount(number):
    return 777 if number % 97 == 0 else 100


@pytest.fixture(scope="module")
def installed(postgres):
    """One payment a second. Shard 1 has every third."""

    async def install():
        empty = Settings("sandbox")
        settings = replace(empty, shards=tuple([await fresh_store(postgres, shard_schema(empty, n)) for n in (0, 1)]))
        made = [payment(_amount(n), at_ms=START_MS + n * 1_000) for n in range(PAYMENTS)]
        for number, shard in enumerate(shard_databases(settings, bulk=True)):
            its = [record for n, each in enumerate(made) if (n % 3 == 0) == number for record in each]
            async with shard, shard.connection() as connection:
                rows = [(each.intent.id, each.intent.seq, each) for each in its]
                await connection.copy_records_to_table("log", records=rows, columns=("object_id", "seq", "record"))
        return settings, [each[0].intent for each in reversed(made)]

    return asyncio.run(install())


@pytest.fixture
async def stores(installed):
    async with contextlib.AsyncExitStack() as stack:
        shards = [await stack.enter_async_context(each) for each in shard_databases(installed[0])]
        yield Stores(installed[0], None, shards, None)


@pytest.mark.parametrize(("amount", "limit"), [(None, 250), ((777, "usd"), 2), ((777, "usd"), 50)])
async def test_the_pages_of_a_search_skip_and_repeat_nothing(installed, stores, monkeypatch, amount, limit):
    monkeypatch.setattr(search, "SCAN_PAYMENTS", 150)
    seen, before = [], None
    while (found := await search.search(stores, search.Wanted(amount=amount), before, limit)).next:
        seen, before = seen + found.rows, found.next
    wanted = [each.id for each in installed[1] if not amount or each.amount == 777]
    assert [each.intent.id for each in seen + found.rows] == wanted and before


async def test_traffic_is_exact_within_its_budget_and_close_beyond_it(stores):
    span = Span(START_MS + 300_000, 300_000, 3)
    exact, sampled = await traffic(stores.shards, span), await traffic(stores.shards, span, budget=400)
    assert (exact.one_in, [each.attempts for each in exact.steps["card_a"]]) == (1, [300] * 3)
    assert (exact.totals["card_a"].approved, exact.totals["card_a"].approval_percent) == (900, 100)
    assert sampled.one_in == 5 and sampled.totals["card_a"].attempts == pytest.approx(900, rel=0.15)
