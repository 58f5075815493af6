"""What the parts of the collections role share: their context, and the rules for changes made with its key."""

from collections.abc import Awaitable, Callable, Mapping

from msgspec import Struct

from gateway.core.clock import Clock
from gateway.core.errors import Refusal
from gateway.core.runner import Role
from gateway.core.settings import Collections, Settings
from gateway.operators import audit_trail
from gateway.storage.database import Database
from gateway.storage.stores import control_database

# Given the account ids of a queue's page, the further fields of each one's entry: whether it may be chased now.
ChaseLookup = Callable[[list[str]], Awaitable[Mapping[str, Mapping[str, object]]]]


class ServiceContext(Struct, frozen=True):
    settings: Settings
    section: Collections
    role: Role
    database: Database
    clock: Clock  # business time


def refuse_if_live(settings: Settings, change: str, command: str) -> None:
    """For a change that lets more customers be chased. A shared key says nothing of who made it."""
    if settings.mode == "live":
        message = f"In live mode the collections key cannot {change}. An operator runs `tillgate {command}`."
        raise Refusal("permission_denied", message, status=403)


async def record_in_audit_trail(settings: Settings, action: str, subject: str, detail: Mapping[str, object]) -> None:
    """Call it before the change. The two are in different stores, and this order leaves no change unrecorded."""
    if settings.control:
        async with control_database(settings) as control, control.transaction() as connection:
            await audit_trail.record(None, connection, action, subject, {**detail, "by": "the collections key"})
