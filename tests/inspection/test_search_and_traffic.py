"""Paging a search over two shards, and estimating traffic from a sample."""

import asyncio
import contextlib

import pytest
from msgspec.structs import replace

from gateway.core.clock import real_ms
from gateway.core.errors import Refusal
from gateway.core.settings import Settings
from gateway.events.compression import pack
from gateway.inspection import backlogs, search
from gateway.inspection.stores import Stores
from gateway.inspection.traffic import TimeBuckets, read_traffic
from gateway.payments.store.pagination import read_page
from gateway.payments.store.shard import Shard
from gateway.storage.stores import shard_databases, shard_schema
from gateway.wire.pagination import PageWindow
from loadtests.harness.servers import fresh_store
from tests.support.books import payment, refund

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
    while (found := await search.find_payments(stores, search.PaymentFilter(amount=amount), before, limit)).next:
        seen, before = seen + found.rows, found.next
    wanted = [each.id for each in installed[1] if not amount or each.amount == 777]
    assert [each.intent.id for each in seen + found.rows] == wanted and before


async def test_traffic_is_exact_within_its_budget_and_close_beyond_it(stores):
    span = TimeBuckets(START_MS + 300_000, 300_000, 3)
    exact, sampled = await read_traffic(stores.shards, span), await read_traffic(stores.shards, span, budget=400)
    assert (exact.one_in, [each.attempts for each in exact.steps["card_a"]]) == (1, [300] * 3)
    assert (exact.totals["card_a"].approved, exact.totals["card_a"].approval_percent) == (900, 100)
    assert sampled.one_in == 5 and sampled.totals["card_a"].attempts == pytest.approx(900, rel=0.15)


@pytest.fixture
async def shard(postgres):
    empty = Settings("sandbox")
    settings = replace(empty, shards=(await fresh_store(postgres, shard_schema(empty, 0)),))
    async with shard_databases(settings)[0] as database:
        yield database


async def write(shard, records, cut_bytes=0):
    for each in records:
        packed, intent = pack(each), each.intent
        sql = "INSERT INTO log (object_id, seq, packed) VALUES ($1, $2, $3)"
        await shard.fetch(sql, intent.id, intent.seq, packed[: len(packed) - cut_bytes])
    await shard.fetch("INSERT INTO intents (merchant, id) VALUES ($1, $2)", intent.merchant, intent.id)
    return intent.id


async def test_a_call_with_no_outcome_is_found_at_once_and_counted_from_its_deadline_with_no_resolver(shard):
    now_ms = real_ms()

    async def call(age_ms, kept):
        """The first `kept` of a payment's three records: its call, its approval and its refund's call."""
        sent, paid = payment(at_ms=now_ms - age_ms)
        sent = replace(sent, intent=replace(sent.intent, pending_since_ms=now_ms - age_ms + 8_000))
        intent_id = await write(shard, [sent, paid, refund(paid, 1)][:kept])
        due = "INSERT INTO calls_in_flight VALUES ($1, ARRAY[$2], ARRAY[$3::integer])"
        await shard.fetch(due, now_ms - age_ms + 9_500, intent_id, 3 if kept == 3 else 1)
        return intent_id

    in_flight, lost, _, _ = [await call(*each) for each in ((-600_000, 1), (120_000, 1), (130_000, 2), (140_000, 3))]
    found = await search.find_payments(
        Stores(None, None, [shard], None), search.PaymentFilter(status="processing"), None, 10
    )
    assert [each.intent.id for each in found.rows] == [in_flight, lost]
    counted = await backlogs.processing_backlog([shard], now_ms)
    assert {band: count for band, count in counted.by_age.items() if count} == {"1-10 min": 1}


async def test_a_damaged_payment_is_named_and_hides_no_other(shard):
    old, damaged, new = [await write(shard, payment(at_ms=START_MS + n * 1_000), cut_bytes=n % 2) for n in range(3)]
    for limit in (1, 2, 10):
        rows, named, before = [], [], "pi_~"
        while before:
            found = await search.find_payments(Stores(None, None, [shard], None), search.PaymentFilter(), before, limit)
            rows, named, before = rows + found.rows, named + found.damaged, found.next
        assert ([each.intent.id for each in rows], named) == ([new, old], [damaged])

    async def listed(above="", below="~"):
        page, _ = await read_page(
            Shard(0, shard, 60), "intents", "merchant", "acct_a", PageWindow(above, below, 10, False)
        )
        return [each for each, _ in page]

    with pytest.raises(Refusal) as raised:
        await listed()
    assert (raised.value.code, raised.value.details) == ("record_unreadable", {"object_id": damaged})
    assert (await listed(above=damaged), await listed(below=damaged)) == ([new], [old])
