"""What convergence costs: following a log of others' payments, a queue page's verdicts, a permission, the report.

TILLGATE_BENCH_ACCOUNTS sets the size. Each account has a year of instalments, the last of them failed.
"""

import asyncio
import os
import time

import pytest

from gateway.collections.convergence import queries
from gateway.collections.convergence.delay import CANDIDATE_HOURS
from gateway.collections.convergence.knowledge import Event, Place, Signal
from gateway.collections.convergence.log_consumer import CatchUpBarrier, LogFollower
from gateway.collections.convergence.permission import Action, Instalment
from gateway.collections.convergence.routes import ConvergenceRoutes
from gateway.collections.convergence.store import ConvergenceStore, IncomingSignal
from gateway.core.clock import Clock
from gateway.core.settings import Settings
from gateway.storage.database import Database
from loadtests.harness.servers import fresh_store, running_postgres
from tests.support.books import SHARD, payment
from tests.support.collections import SCHEMA
from tests.support.convergence import HOUR, POLICY

ACCOUNTS = int(os.environ.get("TILLGATE_BENCH_ACCOUNTS", "5000"))
PERIODS = 12


@pytest.fixture(scope="module")
def cluster():
    with running_postgres() as running:
        yield running


class Meter:
    def __init__(self, what, count):
        self.what, self.count = what, count

    def __enter__(self):
        self.cpu, self.wall = time.process_time(), time.perf_counter()

    def __exit__(self, *_):
        cpu_us = (time.process_time() - self.cpu) * 1e6 / self.count
        wall_us = (time.perf_counter() - self.wall) * 1e6 / self.count
        print(f"\n{self.what}: {cpu_us:,.1f} µs of the service's CPU each, {wall_us:,.1f} µs elapsed", end="")


def year_of(account):
    for month in range(1, PERIODS + 1):
        name, place = f"{account}-{month}", Place(account, f"2031-{month:02}")
        yield IncomingSignal(name, Signal(Event.NOTIFIED, 0, place))
        yield IncomingSignal(name, Signal(Event.OUTCOME, 0, result="failure" if month == PERIODS else "success"))
        yield IncomingSignal(name, Signal(Event.CONFIRMED, 0))


async def test_following_a_log_of_payments_that_name_no_account(cluster):
    records = [each for _ in range(ACCOUNTS * 10) for each in payment()]
    own, shard = (
        Database(await fresh_store(cluster, SCHEMA), SCHEMA),
        Database(await fresh_store(cluster, SHARD), SHARD),
    )
    async with own, shard:
        async with shard.connection() as connection:
            rows = [(each.subject.id, each.subject.seq, each) for each in records]
            await connection.copy_records_to_table("log", records=rows, columns=("object_id", "seq", "record"))
        follower = LogFollower(shard, ConvergenceStore(own, Clock(), POLICY))
        with Meter("a record that names no account", len(records)):
            while not await follower.catch_up():
                pass
        assert (await queries.checkpoint(own, shard.name)).position == len(records)


async def test_signals_permissions_queue_pages_and_the_report(cluster):
    accounts = [f"A{number:09}" for number in range(ACCOUNTS)]
    async with Database(await fresh_store(cluster, SCHEMA), SCHEMA) as database:
        store = ConvergenceStore(database, Clock(), POLICY)
        routes, page = (
            ConvergenceRoutes(Settings("sandbox"), store, CatchUpBarrier([]), None),
            accounts[:: max(1, ACCOUNTS // 100)][:100],
        )
        with Meter("a signal, in batches", ACCOUNTS * PERIODS * 3):
            for first in range(0, ACCOUNTS, 10):
                await store.apply_signals(
                    [each for account in accounts[first : first + 10] for each in year_of(account)]
                )
        for account in page:
            places = (Place(account, f"2031-{month:02}") for month in range(1, PERIODS + 1))
            await asyncio.gather(*(store.set_instalment(place, Instalment(0, 72 * HOUR)) for place in places))
        with Meter("a permission", len(page)):
            answers = [
                await store.answer_request(Place(each, "2031-12"), "1", Action.ARREARS, queries.GatewayEvidence())
                for each in page
            ]
        with Meter(f"the verdicts on a page of {len(page)} accounts", 20):
            for _ in range(20):
                verdicts = await routes.chase_fields(page)
        with Meter("an attempt in the delay report", ACCOUNTS * PERIODS):
            report = await queries.delay_report(database, [h * HOUR for h in CANDIDATE_HOURS], Clock().now_ms())
    assert not any(each.refused for each in answers)
    assert {each["chase"].periods for each in verdicts.values()} == {("2031-12",)}
    assert report.states["Failed"] == ACCOUNTS
