"""The scheduler's job of carrying out approvals whose approver's command did not get that far."""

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
async def carrying_out(settings: Settings, role: Role, actions: Sequence[BooksAction[Any]]) -> AsyncIterator[None]:
    async with open_executor(settings) as executor:

        async def catch_up() -> None:
            STUCK.set(await executor.execute_pending(actions))

        async with role.repeating(catch_up, EVERY_S):
            yield
