"""The periodic job that counts elevations, which somebody has to review. It reads them from the audit trail."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial

from prometheus_client import Gauge

from gateway.core.runner import Role
from gateway.storage.database import Database

EVERY_S = 60

_ELEVATIONS = Gauge("tillgate_elevations_last_day", "Times that operators lifted the mask in the last 24 hours")
_RECENT_ELEVATIONS = """
SELECT count(*) FROM audit_trail WHERE action = 'elevation.begin' AND at_ms > (SELECT business_now_ms() - 86400000)
"""


@contextlib.asynccontextmanager
async def run_jobs(role: Role, control: Database) -> AsyncIterator[None]:
    async with role.repeating(partial(_count_elevations, control), EVERY_S):
        yield


async def _count_elevations(control: Database) -> None:
    _ELEVATIONS.set(await control.value(_RECENT_ELEVATIONS))
