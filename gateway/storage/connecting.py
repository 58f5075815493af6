"""Connects to an address that may name several servers, of which one is the primary at any time."""

import asyncio
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import asyncpg

if TYPE_CHECKING:
    from gateway.storage.schema import Connection


def each_server(url: str) -> list[str]:
    """`postgresql://me@one,two:5433/db` as an address for each of its servers."""
    parts = urlsplit(url)
    login, at, servers = parts.netloc.rpartition("@")
    if "," not in servers:
        return [url]
    return [parts._replace(netloc=login + at + server).geturl() for server in servers.split(",")]


async def connect(url: str, **options: Any) -> "Connection":
    """All are tried at once. Tried in turn, a site that has gone silent would use up the caller's whole deadline."""
    if len(urls := each_server(url)) == 1:
        return await _connect_to_one(url, options)
    tries = [asyncio.create_task(_connect_if_primary(each, options)) for each in urls]
    chosen, causes = None, []
    try:
        for ended in asyncio.as_completed(tries):
            try:
                chosen = await ended
            except (OSError, asyncpg.PostgresError) as error:
                causes.append(str(error) or "no answer in time")
            else:
                return chosen
        raise ConnectionError(f"none of its servers is a primary that answers: {'; '.join(causes)}")
    finally:
        for each in tries:
            if not each.cancel() and not each.cancelled() and not each.exception() and each.result() is not chosen:
                each.result().terminate()


async def _connect_to_one(url: str, options: dict[str, Any]) -> "Connection":
    try:
        connection: Connection = await asyncpg.connect(url, **options)
    except asyncpg.TargetServerAttributeNotMatched as error:  # which asyncpg counts among its own bugs
        raise ConnectionError(f"{urlsplit(url).hostname} is not what target_session_attrs asks for") from error
    return connection


async def _connect_if_primary(url: str, options: dict[str, Any]) -> "Connection":
    connection = await _connect_to_one(url, options)
    if connection.get_settings().in_hot_standby == "on":
        connection.terminate()
        raise ConnectionError(f"{urlsplit(url).hostname} is a standby")
    return connection
