"""What the collections role gives to each of its parts."""

from collections.abc import Awaitable, Callable, Mapping

from msgspec import Struct

from gateway.core.clock import Clock
from gateway.core.runner import Role
from gateway.core.settings import Collections, Settings
from gateway.operators import trail
from gateway.storage.database import Database
from gateway.storage.stores import control_database

# Given the account ids of a queue's page, the further fields of each one's entry: whether it may be chased now.
Standing = Callable[[list[str]], Awaitable[Mapping[str, Mapping[str, object]]]]


class Plane(Struct, frozen=True):
    settings: Settings
    section: Collections
    role: Role
    database: Database
    clock: Clock  # business time


async def announce(settings: Settings, action: str, subject: str, detail: Mapping[str, object]) -> None:
    """The audit trail's entry cannot commit with a change to this store. It comes first, so that none is missing."""
    if settings.control:
        async with control_database(settings) as control, control.transaction() as connection:
            await trail.record(None, connection, action, subject, {**detail, "by": "the collections key"})
