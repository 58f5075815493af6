"""The periodic job that executes approved actions, where the approver's own command stopped before it had done so."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Any

from prometheus_client import Gauge

from gateway.books.approvals.action import BooksAction
from gateway.books.approvals.executor import open_executor
from gateway.core.runner import Role
from gateway.core.settings import Settings

EVERY_S = 5

STUCK = Gauge("tillgate_stuck_approvals", "Approvals that the scheduler cannot verify or does not know the kind of")


@contextlib.asynccontextmanager
async def run_jobs(role: Role, settings: Settings, actions: Sequence[BooksAction[Any]]) -> AsyncIterator[None]:
    async with open_executor(settings) as executor:

        async def execute_pending() -> None:
            STUCK.set(await executor.execute_pending(actions))

        async with role.repeating(execute_pending, EVERY_S):
            yield
