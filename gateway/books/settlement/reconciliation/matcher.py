"""What matching works with: the books, the shards' logs, the time, and the api's door into the lifecycle."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

import msgspec
from msgspec import Struct

from adapters.registry import ConnectedProvider, connected_providers
from gateway.books.ledger.input import books_log
from gateway.books.ledger.input.logs import follow_logs, open_logs
from gateway.core.clock import Clock
from gateway.core.errors import Unavailable
from gateway.core.settings import Link, Settings, required
from gateway.events.log import Log
from gateway.events.settlement_evidence import OPEN_OPERATIONS_PATH, TRANSITIONS_PATH, Transition, TransitionVerdict
from gateway.storage.database import Database
from gateway.storage.stores import books_database

T = TypeVar("T")

API_TIMEOUT_S = 30  # for a full batch of transitions on a busy api

Lifecycle = Callable[[Sequence[Transition]], Awaitable[list[TransitionVerdict]]]


class Matcher(Struct, frozen=True):
    books: Database
    logs: Sequence[Log]
    clock: Clock
    providers: Mapping[str, ConnectedProvider]
    send_evidence: Lifecycle  # raises Unavailable


class _Verdicts(Struct, frozen=True):
    verdicts: list[TransitionVerdict]


class _Open(Struct, frozen=True):
    operations: list[str]


@contextlib.asynccontextmanager
async def open_matcher(
    settings: Settings, clock: Clock, *, bulk: bool = False, follows: bool = False
) -> AsyncIterator[Matcher]:
    """One that `follows` keeps the index up, through Kafka if there is one. An import reads what is left directly."""
    link = required(settings.link, "link")
    opening = follow_logs(settings) if follows else open_logs(settings, bulk=bulk)
    async with books_database(settings, bulk=bulk) as books, opening as logs:
        shards = [each for each in logs if each.name != books_log.NAME]
        yield Matcher(books, shards, clock, connected_providers(settings), partial(send_evidence, link))


async def send_evidence(link: Link, words: Sequence[Transition]) -> list[TransitionVerdict]:
    return (await _call_api(link, "POST", TRANSITIONS_PATH, _Verdicts, {"transitions": words})).verdicts


async def fetch_open_operations(link: Link) -> list[str]:
    return (await _call_api(link, "GET", OPEN_OPERATIONS_PATH, _Open)).operations


async def _call_api(link: Link, method: str, path: str, answer: type[T], body: object = None) -> T:
    import ssl

    import aiohttp  # slow to import, and most files close nothing

    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(API_TIMEOUT_S), raise_for_status=True) as session,
            session.request(
                method,
                link.api + path,
                data=None if body is None else msgspec.json.encode(body),
                headers={"Authorization": f"Bearer {link.secret}"},
                ssl=ssl.create_default_context(cafile=link.cde_ca) if link.cde_ca else True,
                allow_redirects=False,
            ) as reply,
        ):
            return msgspec.json.decode(await reply.read(), type=answer)
    except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as error:
        raise Unavailable(f"the api at {link.api}: {str(error) or 'no answer in time'}") from None
