"""One run: merchants, their traffic for as long as something disturbs it, and then the verification."""

import asyncio
import contextlib
import math
import resource
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from pathlib import Path
from random import Random
from typing import Any

import orjson
from msgspec import Struct

from gateway.merchants.onboarding import NewMerchant
from loadtests.faults.checks import ANSWERED, ONCE, REQUIREMENTS
from loadtests.faults.client import REDELIVERY_GAP_S, TIMEOUT_S, Client, Order, Sent
from loadtests.faults.endpoint import Endpoint
from loadtests.faults.evidence import Evidence, Violation
from loadtests.faults.fault_counts import FaultCount, FaultCounts
from loadtests.faults.operators import Operators
from loadtests.faults.orders import Buyers
from loadtests.faults.pool import Pool, request
from loadtests.faults.providers import Providers
from loadtests.faults.verification import Verification
from loadtests.harness.stack import Stack
from loadtests.workload import LoadMerchant, open_accounts, vault_cards

ATTEMPTS_PER_MERCHANT, MIN_MERCHANTS, MAX_MERCHANTS = 1_000, 4, 100
CARDS_PER_MERCHANT = 5
MAX_OPEN_ORDERS = 1_000  # during an outage, further buyers stay away
TICK_S = 0.02
REFUSED_POSTS = 0.02  # the share that the webhook endpoint turns away
PROGRESS_EVERY_S = 60

Disturbance = Callable[["FaultRun"], Awaitable[None]]


class Report(Struct, frozen=True):
    seed: int
    attempts: int
    orders: int
    repeats: int
    answers: dict[str, int]
    faults: dict[str, FaultCount]
    figures: dict[str, float]  # the disturbance's own
    compared: dict[str, int]
    broken: dict[str, list[Violation]]  # for every requirement
    traffic_s: float
    verification_s: float
    own_cpu_s: float
    own_peak_mb: int

    @property
    def passed(self) -> bool:
        return not any(self.broken.values())


class FaultRun:
    def __init__(self, stack: Stack, apis: Sequence[str], seed: int, attempts: int) -> None:
        self.stack, self.seed = stack, seed
        self.accounts: list[NewMerchant] = []
        self.sellers: list[LoadMerchant] = []
        self.tallies = FaultCounts()
        self.figures: dict[str, float] = {}
        self.evidence = Evidence(Path(stack.dir, "evidence.sqlite"))
        self.client = Client(Pool(apis), self.evidence)
        self.operators = Operators(stack, self.evidence)
        self.endpoint = Endpoint(self.evidence, seed)
        self.sandbox = Pool([stack.sandbox])
        secret = stack.settings.sandbox.secret
        self.providers = Providers(self.sandbox, self.client.api, secret, self.evidence, self.tallies)
        self.orders = 0
        self._attempts = attempts
        self._tasks = asyncio.TaskGroup()

    def has_attempted_all(self) -> bool:
        return self.client.attempts >= self._attempts

    async def make_attempts(self) -> None:
        while not self.has_attempted_all():  # noqa: ASYNC110 - an event would cost every request
            await asyncio.sleep(TICK_S)

    def meanwhile(self, work: Coroutine[Any, Any, None]) -> None:
        """The traffic is not over until this is."""
        self._tasks.create_task(work)

    def redeliver(self, answered: list[Sent], gap_s: float = REDELIVERY_GAP_S) -> None:
        self.meanwhile(self.client.redeliver(answered, gap_s))

    async def payments_succeed(self, give_up_at: float) -> None:
        before = self.client.answers["succeeded"]
        while self.client.answers["succeeded"] < before + len(self.stack.settings.shards):
            if time.monotonic() > give_up_at:
                return self.evidence.find(ANSWERED, "payments did not resume", f"after {self.orders} orders")
            await asyncio.sleep(5 * TICK_S)
        return None

    async def open_shops(self) -> None:
        merchants = min(max(self._attempts // ATTEMPTS_PER_MERCHANT, MIN_MERCHANTS), MAX_MERCHANTS)
        self.accounts = await open_accounts(self.stack, merchants)
        for account in self.accounts:
            form = f"url=http://127.0.0.1:{self.endpoint.port}/{account.id}&enabled_events[]=*".encode()
            message = request("POST", "/v1/webhook_endpoints", form, f"Authorization: Bearer {account.secret_key}\r\n")
            reply = await self.client.api.exchange(message, TIMEOUT_S)
            self.endpoint.secrets[f"/{account.id}".encode()] = orjson.loads(reply.body)["secret"].encode()
        self.sellers = await vault_cards(self.stack, self.accounts, merchants * CARDS_PER_MERCHANT)

    async def trade(self, rate: float, disturb: Disturbance, *, unruly: bool) -> None:
        """Places orders until the attempts have been made and the disturbance is over, and sees each to its end."""
        enough = asyncio.Event()
        await self.providers.behave()
        async with self._tasks as tasks:
            tasks.create_task(self._place_orders(rate, enough))
            if unruly:
                self.endpoint.refusing = REFUSED_POSTS
                tasks.create_task(self.providers.misbehave(Random(f"providers {self.seed}"), rate, enough))
            await self.payments_succeed(time.monotonic() + TIMEOUT_S)
            await disturb(self)
            await self.make_attempts()
            if unruly:
                await self.providers.each_has_struck.wait()
            enough.set()
        self.endpoint.refusing = 0
        if unruly:
            self.tallies["endpoint refuses a post"] = FaultCount(*[self.endpoint.refused] * 3)

    async def _place_orders(self, rate: float, enough: asyncio.Event) -> None:
        buyers, open_orders = Buyers(self.client, self.providers), set[asyncio.Task[None]]()
        due_at = told_at = time.monotonic()
        while not enough.is_set():
            now = time.monotonic()
            due_at = max(due_at, now - 10 * TICK_S)  # those who stayed away do not all come back at once
            while due_at <= now and len(open_orders) < MAX_OPEN_ORDERS:
                open_orders.add(
                    task := self._tasks.create_task(buyers.place(Order(self.seed, self.orders, self.sellers)))
                )
                task.add_done_callback(open_orders.discard)
                self.orders, due_at = self.orders + 1, due_at + 1 / rate
            if now > told_at + PROGRESS_EVERY_S:
                print(f"{self.client.attempts:,} attempts so far.", file=sys.stderr)
                told_at = now
            await asyncio.sleep(TICK_S)


@contextlib.asynccontextmanager
async def _opened(stack: Stack, apis: Sequence[str], seed: int, attempts: int) -> AsyncIterator[FaultRun]:
    run = FaultRun(stack, apis or [stack.api], seed, attempts)
    with contextlib.ExitStack() as held:
        for each in (run.evidence.db, run.client.api, run.sandbox, await run.endpoint.listen()):
            held.callback(each.close)
        await run.open_shops()
        yield run


async def run_with_faults(
    stack: Stack,
    disturb: Disturbance,
    *,
    seed: int,
    attempts: int,
    rate: float,
    unruly: bool = False,
    apis: Sequence[str] = (),
    brief: bool = False,
) -> Report:
    """With `unruly`, the providers and the webhook endpoint misbehave too. `brief` judges only double charges."""
    cpu_before = time.process_time()
    async with _opened(stack, apis, seed, attempts) as run:
        run.evidence.require(*([ONCE] if brief else REQUIREMENTS))
        started = time.monotonic()
        await run.trade(rate, disturb, unruly=unruly)
        traded = time.monotonic()
        verification = Verification(stack, run.sellers, run.client.api, run.evidence, run.operators)
        compared = verification.run_brief() if brief else await verification.run()
    return Report(
        seed,
        run.client.attempts,
        run.orders,
        run.client.repeats,
        dict(run.client.answers.most_common()),
        dict(sorted(run.tallies.items())),
        run.figures,
        compared,
        {name: list(rules.values()) for name, rules in run.evidence.broken.items()},
        round(traded - started, 1),
        round(time.monotonic() - traded, 1),
        round(time.process_time() - cpu_before, 1),
        math.ceil(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1_024),
    )


def describe(report: Report) -> str:
    def listed(counts: dict[str, int]) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in counts.items())

    lines = [
        f"Seed {report.seed}: {report.attempts:,} attempts on {report.orders:,} orders in {report.traffic_s:,.0f} s,"
        f" with {report.repeats:,} requests repeated.",
        f"Answers: {listed(report.answers)}.",
        "",
        f"{'fault':<52}{'tried':>9}{'struck':>9}{'caught':>9}",
        *(f"{name:<52}{it.tried:>9,}{it.struck:>9,}{it.caught:>9,}" for name, it in report.faults.items()),
        "",
        *(f"{name.capitalize()}: {figure}." for name, figure in report.figures.items()),
        f"Compared in {report.verification_s:,.0f} s: {listed(report.compared)}.",
        f"The run itself used {report.own_cpu_s:,.0f} s of CPU and {report.own_peak_mb} MB.",
        "",
    ]
    for requirement, rules in report.broken.items():
        lines.append(f"{'FAILED' if rules else 'held':<8}{requirement}")
        for broken in rules:
            lines += [f"          {broken.rule} ({broken.count:,}):", *(f"            {e}" for e in broken.examples)]
    return "\n".join(lines)
