"""Asks the books whether a provider has shown money for a charge that the log calls failed.

A settlement line for such a charge reopens nothing, so it is in no payment's log. It is only a break.
"""

import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence

from gateway.collections.convergence.queries import GatewayEvidence
from gateway.core.clock import iso
from gateway.core.errors import Unavailable
from gateway.core.logs import log
from gateway.core.settings import Settings
from gateway.storage.database import Database
from gateway.storage.stores import books_database

# Not only the Failed ones, since another may fail before the answer is given. It uses left() because, with
# starts_with(), the planner may walk every charge by its id.
_UNPAID_CHARGES = """
SELECT id FROM attempts WHERE account_id = ANY($1::text[]) AND state <> 'Settled' AND left(id, 3) = 'ch_'
"""
_IN_BREAKS = "SELECT charge, id, opened_ms FROM doubted_charges WHERE charge = ANY($1::text[]) ORDER BY charge, number"


@contextlib.asynccontextmanager
async def open_books(settings: Settings) -> AsyncIterator[Database | None]:
    async with books_database(settings) if settings.books else contextlib.nullcontext() as books:
        yield books


async def read_evidence(
    store: Database, books: Database | None, accounts: Sequence[str], caught_up: bool = True
) -> GatewayEvidence:
    if books is None or not (charges := [name for (name,) in await store.fetch(_UNPAID_CHARGES, accounts)]):
        return GatewayEvidence(caught_up)
    try:
        rows = await books.fetch(_IN_BREAKS, charges)
    except Unavailable as fault:
        log.warning("the books cannot be read, so an account with an unpaid charge is not acted on", cause=fault)
        return GatewayEvidence(caught_up=False)
    breaks = defaultdict(list)
    for charge, name, opened_ms in rows:  # a break's id comes again if its cause does, and that is a new doubt
        breaks[charge].append(f"break {name}, opened {iso(opened_ms)}")
    return GatewayEvidence(caught_up, dict(breaks))
