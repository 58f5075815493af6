"""What the collections role gives to each of its parts."""

from collections.abc import Awaitable, Callable, Mapping

from msgspec import Struct

from gateway.core.clock import Clock
from gateway.core.runner import Role
from gateway.core.settings import Collections, Settings
from gateway.storage.database import Database

# Given the account ids of a queue's page, the further fields of each one's entry: whether it may be chased now.
Standing = Callable[[list[str]], Awaitable[Mapping[str, Mapping[str, object]]]]


class Plane(Struct, frozen=True):
    settings: Settings
    section: Collections
    role: Role
    database: Database
    clock: Clock  # business time
