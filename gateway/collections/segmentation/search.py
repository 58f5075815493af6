"""The OpenSearch read model: one document for each account, from its decision records alone. It decides nothing.

The configured name is an alias. A rebuild fills a new index and then moves the alias, so readers never see half of one.
"""

import asyncio
import contextlib
import itertools
import secrets
import ssl
from collections.abc import AsyncIterator
from typing import Any

import aiohttp
import asyncpg
import msgspec
import orjson
from msgspec import Struct

from gateway.collections.instants import format_instant
from gateway.collections.segmentation import metrics
from gateway.collections.segmentation.model import QUEUES, decode_record
from gateway.collections.segmentation.model.allocation import COMMERCIAL_QUEUES
from gateway.collections.segmentation.queues import queue_page
from gateway.core.errors import Unavailable
from gateway.core.logs import log
from gateway.core.settings import OpenSearch, SettingsError
from gateway.storage.database import Database
from gateway.storage.locks import Lock, locked_connection

PAGE_DOCUMENTS = 1_000
CALL_TIMEOUT_S = 60  # creating an index waits up to 30 s for its shard
POLL_S = 1  # OpenSearch itself shows a write only after about as long
RETRY_S = 5

_KEYWORDS = "accountId", "status", "segment", "queue", "schemaVersion", "ruleVersion"
MAPPING = {
    "dynamic": "strict",
    "properties": {
        **{name: {"type": "keyword"} for name in _KEYWORDS},
        "pursuableMinor": {"type": "long"},
        "monthsInArrears": {"type": "integer"},
        "hostSeq": {"type": "long"},
        "decidedAt": {"type": "date"},
    },
}
BY_PRIORITY = [{"pursuableMinor": "desc"}, {"monthsInArrears": "desc"}, {"accountId": "asc"}]

_DECISIONS = """
SELECT position, account_id, record, schema_version, rule_version, decided_at_us FROM decisions
WHERE position > $1 AND position <= $2 ORDER BY position LIMIT $3
"""
_HEAD = "SELECT last_decision, at_us FROM segmentation_head"


class QueueComparison(Struct, frozen=True, rename="camel"):
    queue: str
    agreed: int  # how many positions, from the top, hold the same account
    difference: str | None


@contextlib.asynccontextmanager
async def open_indexer(section: OpenSearch, database: Database) -> AsyncIterator["SearchIndexer"]:
    try:
        trust = ssl.create_default_context(cafile=section.ca) if section.ca else True
    except OSError as error:
        raise SettingsError(f"[collections.opensearch] ca: cannot use {section.ca}: {error.strerror}.") from None
    timeout = aiohttp.ClientTimeout(total=CALL_TIMEOUT_S)
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=trust), timeout=timeout) as session:
        yield SearchIndexer(section, database, session)


class SearchIndexer:
    def __init__(self, section: OpenSearch, database: Database, session: aiohttp.ClientSession) -> None:
        self._url, self._alias = section.url, section.index
        self._database = database
        self._session = session
        self._indexed_through = 0  # the last decision that the index is known to have

    async def run(self) -> None:
        while True:
            try:
                await self.catch_up()
            except Unavailable as fault:
                log.warning("search index is falling behind", cause=fault)
                await asyncio.sleep(RETRY_S)
            await asyncio.sleep(POLL_S)

    async def catch_up(self) -> None:
        """Builds the index anew if it is missing."""
        metrics.SEARCH_LAG.set(await self._database.value(_HEAD) - self._indexed_through)
        async with locked_connection(self._database, Lock.SEARCH_INDEX):
            await self._index_through(await self._database.value(_HEAD))

    async def rebuild(self) -> int:
        """Returns how many decision records it read."""
        async with locked_connection(self._database, Lock.SEARCH_INDEX):
            await self._build(last := await self._database.value(_HEAD))
        return int(last)

    async def compare(self) -> list[QueueComparison]:
        """Brings the index up to one instant, and compares each queue's order with PostgreSQL's at that instant."""
        async with locked_connection(self._database, Lock.SEARCH_INDEX):
            [(last, at_us)] = await self._database.fetch(_HEAD)
            await self._index_through(last)
            await self._call("POST", f"{self._alias}/_refresh")
            return [await self._compare(queue, at_us) for queue in QUEUES]

    async def _compare(self, queue: str, at_us: int) -> QueueComparison:
        order = BY_PRIORITY if queue in COMMERCIAL_QUEUES else BY_PRIORITY[-1:]
        search = {"query": {"term": {"queue": queue}}, "sort": order, "size": PAGE_DOCUMENTS, "_source": False}
        agreed, after = 0, None
        while True:
            page = await queue_page(self._database, queue, PAGE_DOCUMENTS, after, at_us)
            hits = (await self._call("POST", f"{self._alias}/_search", search))["hits"]["hits"]
            for ours, theirs in itertools.zip_longest([e.account_id for e in page.data], [hit["_id"] for hit in hits]):
                if ours != theirs:
                    difference = f"PostgreSQL has {ours or 'nobody'}, OpenSearch {theirs or 'nobody'}"
                    return QueueComparison(queue, agreed, difference)
                agreed += 1
            if hits:
                search["search_after"] = hits[-1]["sort"]
            if (after := page.next) is None:
                rest = (await self._call("POST", f"{self._alias}/_search", search))["hits"]["hits"]
                return QueueComparison(
                    queue, agreed, f"PostgreSQL has nobody, OpenSearch {rest[0]['_id']}" if rest else None
                )

    async def _index_through(self, last: int) -> None:
        sql = "SELECT name, position FROM search_indexes WHERE name = ANY($1::text[]) AND NOT is_ahead"
        if rows := await self._database.fetch(sql, await self._aliased()):
            name, self._indexed_through = rows[0]
            # Through the alias, since a write to an index that has just been deleted would make one with no mapping.
            await self._fill(name, f"{self._alias}/_bulk?require_alias=true", self._indexed_through, last)
        else:
            await self._build(last)

    async def _build(self, last: int) -> None:
        await self._drop_unused()  # what an interrupted build has left
        name = f"{self._alias}-{secrets.token_hex(6)}"
        await self._database.fetch("INSERT INTO search_indexes (name) VALUES ($1)", name)
        await self._call("PUT", name, {"mappings": MAPPING})
        await self._fill(name, f"{name}/_bulk", 0, last)
        await self._call("POST", f"{name}/_refresh")
        actions = [{"remove": {"index": old, "alias": self._alias}} for old in await self._aliased()]
        await self._call("POST", "_aliases", {"actions": [*actions, {"add": {"index": name, "alias": self._alias}}]})
        await self._drop_unused()

    async def _drop_unused(self) -> None:
        """Deletes the indexes that this store made and that the alias does not name."""
        sql = "SELECT name FROM search_indexes WHERE name <> ALL($1::text[])"
        for (name,) in await self._database.fetch(sql, await self._aliased()):
            await self._call("DELETE", f"{name}?ignore_unavailable=true")
            await self._database.fetch("DELETE FROM search_indexes WHERE name = $1", name)

    async def _aliased(self) -> list[str]:
        answer = await self._call("GET", f"_alias/{self._alias}", may_be_missing=True)
        return [] if answer is None else list(answer)

    async def _fill(self, name: str, path: str, after: int, last: int) -> None:
        while rows := await self._database.fetch(_DECISIONS, after, last, PAGE_DOCUMENTS):
            latest = {row["account_id"]: row for row in rows}
            lines = msgspec.json.Encoder().encode_lines(line for row in latest.values() for line in _action(row))
            answer = await self._call("POST", path, lines)
            for item in answer["items"] if answer["errors"] else ():
                if "error" in item["index"] and item["index"]["status"] != 409:  # it has that version already
                    raise Unavailable(f"OpenSearch refused {item['index']['_id']}: {item['index']['error']}")
            after = self._indexed_through = rows[-1]["position"]
            await self._database.fetch("UPDATE search_indexes SET position = $2 WHERE name = $1", name, after)
            metrics.SEARCH_LAG.set(last - after)
        metrics.SEARCH_LAG.set(0)

    async def _call(self, method: str, path: str, body: object = None, *, may_be_missing: bool = False) -> Any:
        data = body if body is None or isinstance(body, bytes) else orjson.dumps(body)
        headers = {"Content-Type": "application/x-ndjson" if isinstance(body, bytes) else "application/json"}
        try:
            async with self._session.request(
                method, f"{self._url}/{path}", data=data, headers=headers, allow_redirects=False
            ) as response:
                answer = await response.read()
            if response.status == 404 and may_be_missing:
                return None
            if response.status != 200:
                raise Unavailable(f"OpenSearch answered {method} /{path} with {response.status}: {answer[:300]!r}")
            return orjson.loads(answer)
        except (aiohttp.ClientError, TimeoutError, orjson.JSONDecodeError) as error:
            raise Unavailable(f"OpenSearch: {str(error) or 'no answer in time'}") from None


def _action(row: asyncpg.Record) -> tuple[object, object]:
    """The decision's position is the document's version, so a late write can never undo a newer one."""
    position, account_id, stored, schema_version, rule_version, at_us = row
    r = decode_record(stored)
    document = {"accountId": account_id, "segment": r.A.segment, "queue": r.A.queue, "hostSeq": r.last}
    document |= {"schemaVersion": schema_version, "ruleVersion": rule_version, "decidedAt": format_instant(at_us)}
    if r.S is not None:
        document |= {"pursuableMinor": r.S.pursuable_minor, "monthsInArrears": r.S.months_in_arrears}
        document["status"] = r.S.status
    return {"index": {"_id": account_id, "version": position, "version_type": "external"}}, document
