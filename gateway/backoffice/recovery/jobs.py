"""The periodic job that erases cards again in a restored vault, without waiting for operators to reopen it."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial

from gateway.backoffice.recovery.cards import erase_in_restored_vault
from gateway.core.runner import Role
from gateway.payments.engine import PaymentEngine

EVERY_S = 5


@contextlib.asynccontextmanager
async def run_jobs(role: Role, engine: PaymentEngine) -> AsyncIterator[None]:
    async with role.repeating(partial(erase_in_restored_vault, engine), EVERY_S):
        yield
