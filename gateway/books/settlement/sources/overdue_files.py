"""Finds the providers that owe a file. One that has moved no money since its last batch owes none."""

from collections.abc import Mapping

from msgspec import Struct

from gateway.core.clock import DAY_MS
from gateway.core.settings import Provider
from gateway.storage.database import Database


class OverdueFile(Struct, frozen=True):
    provider: str
    since_ms: int  # when it first moved money after its last batch came


async def overdue_files(books: Database, providers: Mapping[str, Provider], now_ms: int) -> list[OverdueFile]:
    return [
        OverdueFile(name, since_ms)
        for name, provider in providers.items()
        if (since_ms := await books.value(_OWED_SINCE, name, now_ms - provider.settlement.overdue_days * DAY_MS))
    ]
