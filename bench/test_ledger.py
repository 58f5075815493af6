"""Payments per second from a shard's log to the committed ledger, with the projections kept up.

Each payment is two records and one transaction of four entries. The poster, the shard and the books share the
machine. A rate is the best of its rounds, each a backlog timed from the poster's start to its last commit.
"""

import gc
import time

import pytest
import uvloop

from gateway.books.ledger.poster.fencing import begin_epoch
from gateway.books.ledger.poster.writer import PageWriter
from gateway.books.ledger.queries.journal import log_positions
from gateway.books.service import HOOKS
from gateway.core.runner import GC_THRESHOLD_OBJECTS
from loadtests.harness.servers import running_postgres
from tests.support.books import Ledger, ledger_stores, payment, until

ROUND_PAYMENTS = 50_000  # enough that the poster's start is a small part of a round
ROUNDS = 2
SINGLY_PAYMENTS = 300
MERCHANTS = 1_000

MIN_PER_S = 12_000
MIN_TIMES_SINGLY = 6
MIN_SHARE_FOR_ONE_MERCHANT = 0.95  # no slower, to within the noise between rounds
MIN_SHARE_AT_TEN_TIMES = 0.75


async def fill(ledger, payments, merchants):
    records = [each for n in range(payments) for each in payment(1_000 + n, f"acct_{n % merchants:022}")]
    await ledger.append(*records)
    return await ledger.shard.value("SELECT max(position) FROM log")


async def one_round(ledger, merchants):
    end = await fill(ledger, ROUND_PAYMENTS, merchants)

    async def caught_up():
        return (await log_positions(ledger.books)).get(ledger.shard.name) == end

    began = time.perf_counter()
    await ledger.start_poster()
    await until(caught_up)
    rate = ROUND_PAYMENTS / (time.perf_counter() - began)
    await ledger.stop_posters()
    return rate


async def singly(ledger):
    """The same writer, given one payment's two records for each database transaction."""
    after = (await log_positions(ledger.books))[ledger.shard.name]
    await fill(ledger, SINGLY_PAYMENTS, MERCHANTS)
    async with ledger.poster_database() as books, books.connection() as connection:
        writer = PageWriter(connection, await begin_epoch(connection), ledger.clock, HOOKS)
        began = time.perf_counter()
        entries = await ledger.logs[0].read(after, 2 * SINGLY_PAYMENTS)
        for place in range(0, len(entries), 2):
            await writer.write(writer.prepare(ledger.shard.name, entries[place : place + 2]))
        return SINGLY_PAYMENTS / (time.perf_counter() - began)


async def measure(postgres):
    async with Ledger(*await ledger_stores(postgres)) as ledger:
        many = max([await one_round(ledger, MERCHANTS) for _ in range(ROUNDS)])
        one = max([await one_round(ledger, 1) for _ in range(ROUNDS)])
        slow = await singly(ledger)
        for _ in range(7 * ROUNDS):  # the three figures' own rounds bring it to ten times the first one's size
            await one_round(ledger, MERCHANTS)
        large = max([await one_round(ledger, MERCHANTS) for _ in range(ROUNDS)])
        posted = await ledger.books.value("SELECT count(*) FROM transactions")
        assert posted == 10 * ROUNDS * ROUND_PAYMENTS + SINGLY_PAYMENTS
        assert sum((await ledger.balances()).values()) == 0
        return many, one, slow, large, posted


@pytest.mark.timeout(900)
def test_posting_is_quick_for_any_mix_of_merchants_and_any_size_of_ledger(capsys):
    usual = gc.get_threshold()
    gc.set_threshold(GC_THRESHOLD_OBJECTS)  # as a role runs
    try:
        with running_postgres() as postgres:
            many, one, slow, large, posted = uvloop.run(measure(postgres))
    finally:
        gc.set_threshold(*usual)
    with capsys.disabled():
        print(f"\nPayments/s, {MERCHANTS:,} merchants, up to {ROUNDS * ROUND_PAYMENTS:,} in the ledger: {many:,.0f}")
        print(f"One merchant: {one:,.0f}. Up to {posted:,} in the ledger: {large:,.0f}")
        print(f"One database transaction each: {slow:,.0f}, so batches are {many / slow:.0f} times as quick")
    assert many >= MIN_PER_S
    assert many >= MIN_TIMES_SINGLY * slow
    assert one >= MIN_SHARE_FOR_ONE_MERCHANT * many
    assert large >= MIN_SHARE_AT_TEN_TIMES * many
