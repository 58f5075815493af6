"""Entries are found by their numbers without reading the rest of their day."""

import random
from itertools import pairwise

import asyncpg
import msgspec
import pytest

from gateway.books.ledger.queries.journal import (
    SPAN_GAP_TRANSACTIONS,
    spans_of,
    transactions_between,
    transactions_for_events,
)
from tests.support.books import payment

ROUND_PAYMENTS = 4_000
MERCHANTS = ("acct_a", "acct_" + "b" * 60)  # rows of unlike sizes leave gaps in their pages


@pytest.mark.parametrize("seed", range(20))
def test_spans_hold_every_number_once_and_no_wide_gap(seed):
    draw = random.Random(seed)
    numbers = sorted(draw.sample(range(2_000), draw.randrange(60)))
    spans = [[each for each in numbers if low <= each <= high] for low, high in zip(*spans_of(numbers), strict=True)]
    assert [each for span in spans for each in span] == numbers
    assert all(high - low <= SPAN_GAP_TRANSACTIONS for span in spans for low, high in pairwise(span))


async def test_a_search_reads_a_small_part_of_a_day_that_has_been_vacuumed_as_it_grew(ledger):
    draw, at_ms = random.Random(0), ledger.clock.now_ms()
    await ledger.start_poster()
    owner = await asyncpg.connect(ledger.store.owner_url)
    try:
        for _ in range(4):
            await owner.execute("VACUUM entries")
            await ledger.append(*(payment(9_000, draw.choice(MERCHANTS), at_ms)[1] for _ in range(ROUND_PAYMENTS)))
            await ledger.balances()

        async def pages_read(low, high):
            sql = "EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) SELECT entries_between(ARRAY(TABLE periods), $1, $2)"
            [explained] = msgspec.json.decode(await owner.fetchval(sql, low, high))
            return explained["Plan"]["Shared Hit Blocks"] + explained["Plan"]["Shared Read Blocks"]

        await pages_read(0, 0)  # which reads the catalogue too
        whole = await pages_read(1, 4 * ROUND_PAYMENTS)
        for number in (1, 3 * ROUND_PAYMENTS - 100, 4 * ROUND_PAYMENTS):
            assert await pages_read(number, number) < whole / 5
    finally:
        await owner.close()
    every = await transactions_between(ledger.books, 1, 4 * ROUND_PAYMENTS)
    assert {len(each.transaction.lines) for each in every} == {4}
    some = sorted(draw.sample(every, 300), key=lambda each: each.number)
    assert await transactions_for_events(ledger.books, [each.transaction.fact.event_id for each in some]) == some


async def test_posting_does_not_wait_for_a_vacuum(ledger):
    await ledger.start_poster()
    await ledger.append(*payment())
    await ledger.balances()
    owner = await asyncpg.connect(ledger.store.owner_url)
    try:
        await owner.execute("BEGIN; LOCK entries IN SHARE UPDATE EXCLUSIVE MODE")
        await ledger.append(*(payment()[1] for _ in range(1_000)))
        assert (await ledger.balances())["provider_receivable:card_a"] == 1_001 * 10_000
    finally:
        await owner.close()
