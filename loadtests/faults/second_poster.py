"""A replay that trusts nothing in the books: an undisturbed poster fills empty books from the shards' logs."""

import asyncio
import itertools
import os
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gateway.core.settings import Store
from gateway.core.supervisor import Program, Supervisor
from gateway.dev.files import write_private
from gateway.dev.folder import read_state
from gateway.dev.ports import HOST
from gateway.dev.servers import ADMIN_ROLE
from gateway.storage.provision import initialise, read_login
from gateway.storage.stores import books_schema
from loadtests.faults.waiting import connected, wait_while_shrinking
from loadtests.harness.stack import ROOT, TILLGATE, Stack

_PLACES = "SELECT coalesce(sum(position), 0)::bigint FROM log_positions WHERE log LIKE 'shard %'"
# Every column but the numbering, which follows from how the shards' records happened to be interleaved. A payment
# that a recovery named was posted from records that are gone, so only its money is compared, and not its place or time.
_LEDGER = """
SELECT event_id, kind, CASE WHEN subject <> ALL($1::text[]) THEN (position, at_ms, posted.period, seq) END, rules,
       subject, source, merchant, provider, posted.amount,
       fee, tax, cost, hold_days, line, class, account, holder, entry.currency, entry.amount
FROM transactions AS posted JOIN all_entries AS entry USING (number)
WHERE run IN (SELECT run FROM journal WHERE log LIKE 'shard %') ORDER BY event_id, line
"""


async def compare_with_a_second_poster(stack: Stack, recovered: Sequence[str]) -> tuple[int, str | None]:
    """The bytes that were compared, and the first line that differs."""
    settings, folder = stack.settings, Path(stack.dir)
    state, server = read_state(folder), read_login(settings.control.url, "control").server
    password = state.secret("second books")
    books = Store(*(f"postgresql://second{role}:{password}@{server}/second" for role in ("", "_owner", "_reader")))
    admin_url = f"postgresql://{ADMIN_ROLE}:{state.secret('postgres')}@{server}/postgres"
    await initialise([(books, books_schema(settings))], [admin_url])
    poster = replace(settings.poster, ops_listen=f"{HOST}:0", nice=0)
    write_private(config := folder / "second.toml", msgspec.toml.encode(replace(settings, books=books, poster=poster)))

    async with connected(settings.books.url) as first, connected(books.url) as second:
        end = await first.fetchval(_PLACES)

        async def left() -> int:
            return end - await second.fetchval(_PLACES)

        with Supervisor() as supervisor:
            argv = (*TILLGATE, "serve", "poster", "--config", str(config))
            supervisor.start(Program("poster", argv, dict(os.environ), folder / "logs/second_poster.log", ROOT))
            await wait_while_shrinking(left)
        dumps = folder / "first.ledger", folder / "second.ledger"
        await first.copy_from_query(_LEDGER, recovered, output=dumps[0])
        await second.copy_from_query(_LEDGER, recovered, output=dumps[1])
    return await asyncio.to_thread(first_difference, *dumps)


def first_difference(one: Path, other: Path) -> tuple[int, str | None]:
    with one.open("rb") as first, other.open("rb") as second:
        differing = (f"{a!r} and {b!r}" for a, b in itertools.zip_longest(first, second) if a != b)
        return one.stat().st_size, next(differing, None)
