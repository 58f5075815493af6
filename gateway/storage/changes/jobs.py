"""The periodic job that copies each change which the process that made it could not copy."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from functools import partial

from gateway.core.runner import Role
from gateway.core.settings import Settings
from gateway.storage.changes.copies import copy_changes
from gateway.storage.database import Database

EVERY_S = 2.0


@contextlib.asynccontextmanager
async def run_jobs(
    role: Role, settings: Settings, control: Database, shards: Sequence[Database]
) -> AsyncIterator[None]:
    async with contextlib.AsyncExitStack() as jobs:
        await jobs.enter_async_context(role.repeating(partial(copy_changes, settings, control, shards), EVERY_S))
        for shard in shards:
            await jobs.enter_async_context(role.repeating(partial(copy_changes, settings, shard, [control]), EVERY_S))
        yield
