"""The periodic job that monitors payouts: what is held, unsent or unconfirmed, with an alert when it waits too long."""

import contextlib
from collections.abc import AsyncIterator

from msgspec import Struct
from msgspec.structs import asdict
from prometheus_client import Gauge

from gateway.books.payouts.screening.review_queue import OVERDUE_MS
from gateway.core.clock import DAY_MS, Clock
from gateway.core.ids import first_id_at
from gateway.core.logs import log
from gateway.core.runner import Role
from gateway.core.settings import Settings
from gateway.storage.database import Database
from gateway.storage.stores import books_database

EVERY_S = 15
UNSENT_AFTER_S = 3_600  # a run takes minutes
UNCONFIRMED_AFTER_MS = 5 * DAY_MS  # longer than a weekend with a holiday on each side

_METRICS = """
SELECT (SELECT count(*) FROM payout_holds WHERE outcome IS NULL),
       (SELECT ($1 - coalesce(min(since_ms), $1)) / 1000 FROM payout_holds WHERE outcome IS NULL),
       (SELECT count(*) FROM payout_holds WHERE outcome IS NULL AND since_ms <= $1 - $2),
       count(*) FILTER (WHERE state IS DISTINCT FROM 'sent' AND payouts.id < $3 AND NOT EXISTS (
           SELECT FROM payout_holds WHERE payout = payouts.id AND coalesce(closed_ms > $1 - $2, true))),
       count(*) FILTER (WHERE state = 'sent' AND made_ms <= $1 - $4),
       (SELECT count(*) FROM payouts WHERE late_rejection IS NOT NULL),
       (SELECT count(*) FROM payout_skips WHERE run = (SELECT max(number) FROM payout_runs WHERE finished)),
       (SELECT ($1 - max(imported_ms)) / 1000 FROM sanctions_lists
        HAVING bool_or(made_up) OR EXISTS (SELECT FROM approvals WHERE done AND kind = 'sanctions.adoption'))
FROM payouts LEFT JOIN instructions USING (key) LEFT JOIN instruction_files ON instruction_files.id = file
WHERE status = 'pending'
"""
_GAUGES = {
    name: Gauge(f"tillgate_{name}", meaning)
    for name, meaning in {
        "payouts_held": "Payouts in the review queue",
        "oldest_payout_hold_age_seconds": "How long the first of them has waited",
        "payout_holds_overdue": "Payouts that have been held for a day or more",
        "payouts_unsent": "Payouts that nothing holds, and that have not reached the bank in time",
        "payouts_unconfirmed": "Payouts of which the bank has said nothing for five days",
        "payouts_rejected_after_payment": "Payouts that the bank paid, then rejected, and has not given back",
        "payouts_skipped": "Balances that the last run found due and could not pay",
        "sanctions_list_age_seconds": "Since the latest list was imported, or infinity while none is adopted",
    }.items()
}


class PayoutMetrics(Struct, frozen=True):
    payouts_held: int
    oldest_payout_hold_age_seconds: int
    payout_holds_overdue: int
    payouts_unsent: int
    payouts_unconfirmed: int
    payouts_rejected_after_payment: int
    payouts_skipped: int
    sanctions_list_age_seconds: int | None

    @property
    def alerts(self) -> dict[str, int]:
        counts = {
            "held payouts are overdue for review": self.payout_holds_overdue,
            "payouts have not reached the bank": self.payouts_unsent,
            "the bank has not confirmed payouts": self.payouts_unconfirmed,
            "the bank rejected payouts that it had paid": self.payouts_rejected_after_payment,
            "the last payout run passed over balances": self.payouts_skipped,
        }
        return {alert: count for alert, count in counts.items() if count}


async def read_metrics(books: Database, now_ms: int) -> PayoutMetrics:
    made_before = first_id_at("po_", now_ms // 1_000 - UNSENT_AFTER_S)
    return PayoutMetrics(*(await books.fetch(_METRICS, now_ms, OVERDUE_MS, made_before, UNCONFIRMED_AFTER_MS))[0])


@contextlib.asynccontextmanager
async def run_jobs(role: Role, settings: Settings, clock: Clock) -> AsyncIterator[None]:
    raised: dict[str, int] = {}

    async def check() -> None:
        nonlocal raised
        metrics = await read_metrics(books, clock.now_ms())
        for name, value in asdict(metrics).items():
            _GAUGES[name].set(float("inf") if value is None else value)
        for alert, count in metrics.alerts.items() - raised.items():
            log.error(alert, count=count)
        raised = metrics.alerts

    async with books_database(settings) as books, role.repeating(check, EVERY_S):
        yield
