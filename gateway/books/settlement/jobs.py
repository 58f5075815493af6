"""Settlement's periodic jobs: background reconciliation, resuming interrupted imports, and reporting to the api.

Background reconciliation releases balances, indexes new operations, matches waiting lines again and raises alerts.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from functools import partial

import asyncpg
from prometheus_client import Gauge

from gateway.books.settlement.funding.balance_release import release_under_lock
from gateway.books.settlement.funding.deposits import list_awaited_deposits
from gateway.books.settlement.imports import interrupted
from gateway.books.settlement.lock import lock_settlement
from gateway.books.settlement.reconciliation import evidence, operation_index, unsettled
from gateway.books.settlement.reconciliation.matcher import Matcher, open_matcher, rematch_page
from gateway.core.clock import DAY_MS, Clock
from gateway.core.errors import Unavailable
from gateway.core.logs import log
from gateway.core.periodic import repeat
from gateway.core.runner import Role
from gateway.core.settings import Settings, required
from gateway.storage.connection import Connection
from gateway.storage.locks import LockBusy

EVERY_S = 2  # while the index is up to date
RELEASE_SPACING_MS = 3_600_000  # so that holds which end one after another do not each make a transaction
CHECK_EVERY_MS = 20_000  # of business time: for absent operations and the alerts
STEP_TIMEOUT_S = 900  # ample for releasing a batch of millions, and an end to a connection that has gone silent
MAX_IDS_IN_LOG = 10

UNSETTLED = Gauge(
    "tillgate_unsettled_items", "Payments, refunds and disputes that no file mentioned in time", ["provider"]
)
UNDEPOSITED = Gauge("tillgate_overdue_deposits", "Deposits of which the bank has shown nothing in time", ["provider"])
UNFINISHED = Gauge("tillgate_unfinished_batches", "Batches whose import was cut short", ["provider"])
WAITING = Gauge("tillgate_waiting_settlement_lines", "Lines that wait for the api to close a payment", ["provider"])

_OUTAGES = (Unavailable, OSError, asyncpg.DeadlockDetectedError)  # an OSError is a time-out or a full temporary folder
_COUNT_UNFINISHED = "SELECT provider, count(*) FROM settlement_batches WHERE importing IS NOT NULL GROUP BY 1"
_COUNT_WAITING = "SELECT provider, count(*) FROM settlement_lines WHERE state = 'waiting' GROUP BY 1"


class BackgroundReconciler:
    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._consumers = operation_index.log_consumers(matcher.logs)
        self._rematch_from = 0  # the line at which the next page of rematching starts
        self._checked_ms = 0
        self._last_counts: dict[tuple[str, str], int] = {}

    async def step(self) -> bool:
        """True if the index is behind."""
        if behind := await self._reconcile():
            await asyncio.gather(*(each.pause() for each in self._consumers))
        return behind

    async def _reconcile(self) -> bool:
        """Does nothing while an import or another scheduler is at work. What needs the api comes last."""
        matcher = self._matcher
        with contextlib.suppress(LockBusy):
            async with asyncio.timeout(STEP_TIMEOUT_S), lock_settlement(matcher.books, wait=False) as connection:
                now_ms = matcher.clock.now_ms()
                await release_under_lock(connection, now_ms, RELEASE_SPACING_MS)
                if not await operation_index.index_next_page(connection, self._consumers, now_ms):
                    return True  # rematching would index the whole backlog at once
                if check_is_due := now_ms >= self._checked_ms + CHECK_EVERY_MS:
                    self._checked_ms = now_ms
                    await self._raise_alerts(connection, now_ms)
                self._rematch_from = (
                    await rematch_page(matcher, connection, [*matcher.providers], self._rematch_from) or 0
                )
                for provider in matcher.providers if check_is_due else ():
                    await evidence.report_absences(connection, matcher.providers[provider], matcher.send_evidence)
        return False

    async def _raise_alerts(self, connection: Connection, now_ms: int) -> None:
        providers = self._matcher.providers
        before_ms = {name: now_ms - each.settings.settles_within_days * DAY_MS for name, each in providers.items()}
        if new := await unsettled.flag_overdue(connection, before_ms):
            log.error("no settlement file has mentioned these in time", count=len(new), first=new[:MAX_IDS_IN_LOG])
        for name, count in (dict.fromkeys(providers, 0) | await unsettled.count_by_provider(connection)).items():
            UNSETTLED.labels(name).set(count)
        expected = await list_awaited_deposits(connection)
        late = Counter(each.provider for each in expected if each.since_ms < before_ms.get(each.provider, 0))
        self._alert_on_increase(UNDEPOSITED, "deposits are overdue", late)
        for gauge, event, sql in (
            (UNFINISHED, "an import was cut short", _COUNT_UNFINISHED),
            (WAITING, "settlement lines are waiting for the api", _COUNT_WAITING),
        ):
            self._alert_on_increase(gauge, event, {row[0]: row[1] for row in await connection.fetch(sql)})

    def _alert_on_increase(self, gauge: Gauge, event: str, counts: Mapping[str, int]) -> None:
        for provider in self._matcher.providers:
            gauge.labels(provider).set(count := counts.get(provider, 0))
            if count > self._last_counts.get((event, provider), 0):
                log.error(event, provider=provider, count=count)
            self._last_counts[event, provider] = count


@contextlib.asynccontextmanager
async def run_jobs(role: Role, settings: Settings, clock: Clock) -> AsyncIterator[None]:
    """Each job can be interrupted at any point, so none holds up a shutdown."""
    fetch_open = partial(evidence.fetch_open_operations, required(settings.link, "link"))
    async with (
        open_matcher(settings, clock, follows=True) as following,
        open_matcher(settings, clock, bulk=True) as importing,
    ):
        reconciler = BackgroundReconciler(following)
        resumer = interrupted.ImportResumer(importing)
        reporter = evidence.SettledOperationReporter(
            following.books, following.clock, following.send_evidence, fetch_open
        )
        async with (
            role.background(repeat(reconciler.step, EVERY_S, outages=_OUTAGES)),
            role.background(repeat(resumer.step, interrupted.EVERY_S, outages=_OUTAGES)),
            role.background(repeat(reporter.step, evidence.REPORT_POLL_S, outages=_OUTAGES)),
        ):
            yield
