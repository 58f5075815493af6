"""Reconciliation pulls: asks the host for a fresh snapshot of each Held account.

It asks every `pull_interval_s` (I) until the account is released. After `pull_attempts` (K) failures it stops, and the
host is in breach of its contract. None of this can change a record: an answer is ingested like any other update.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable

import aiohttp
import asyncpg
from msgspec import Struct

from gateway.collections.context import ServiceContext
from gateway.collections.segmentation import metrics
from gateway.collections.segmentation.model import Step
from gateway.collections.segmentation.model.exact_json import MAX_BYTES
from gateway.collections.segmentation.writer import WriteBatch
from gateway.core.clock import iso
from gateway.core.logs import log
from gateway.storage.database import Database

ROUND_PULLS = 50  # sent at once; a host that has just held a whole book must not be flooded as well
ANSWER_TIMEOUT_S = 10  # a host that needs longer answers 202

_COLUMNS = "account_id, request_id, attempts, breached_at_ms"
_CLOSE = "DELETE FROM pulls WHERE account_id = ANY($1::text[])"
_OPEN = "INSERT INTO pulls (account_id, request_id, due_at_ms) SELECT *, $3 FROM unnest($1::text[], $2::text[])"
_COUNT_FAILURES = """
UPDATE pulls SET attempts = least(attempts + failed.count, $3), awaited = false,
                 breached_at_ms = CASE WHEN attempts + failed.count >= $3 THEN $4::bigint END
FROM unnest($1::text[], $2::integer[]) AS failed (id, count) WHERE account_id = failed.id AND breached_at_ms IS NULL
RETURNING account_id, request_id, attempts, breached_at_ms
"""
# A request that is still awaited when the next falls due was an unanswered interval.
_CLAIM_DUE = f"""
UPDATE pulls SET attempts = attempts + awaited::integer, awaited = true, due_at_ms = $1::bigint + $2::bigint,
                 breached_at_ms = CASE WHEN attempts + awaited::integer >= $3 THEN $1 END
WHERE account_id = ANY(ARRAY(
    SELECT account_id FROM pulls WHERE breached_at_ms IS NULL AND due_at_ms <= $1
    ORDER BY due_at_ms LIMIT {ROUND_PULLS} FOR UPDATE SKIP LOCKED))
RETURNING account_id, request_id, attempts, breached_at_ms
"""
_ASK_AGAIN = """
WITH renewed AS (
    UPDATE pulls SET attempts = 0, awaited = false, due_at_ms = 0, breached_at_ms = NULL
    WHERE breached_at_ms IS NOT NULL AND ($1::text IS NULL OR account_id = $1) RETURNING 1
) SELECT count(*) FROM renewed
"""
_OPEN_PULLS = f"SELECT {_COLUMNS} FROM pulls WHERE account_id > $1 ORDER BY account_id LIMIT $2"
_BREACHED_PULLS = f"""
SELECT {_COLUMNS} FROM pulls WHERE account_id > $1 AND breached_at_ms IS NOT NULL ORDER BY account_id LIMIT $2
"""
_PULL_OF_ACCOUNT = f"SELECT {_COLUMNS} FROM pulls WHERE account_id = $1"


class Pull(Struct, frozen=True, rename="camel"):
    account_id: str
    reconciliation_request_id: str
    attempts: int  # those that have failed
    breached_at: str | None


class PullChanges:
    """The pulls that one write batch opens, closes or fails, collected so that they commit with it."""

    def __init__(self) -> None:
        self._closed: set[str] = set()
        self._opened: dict[str, str] = {}
        self._failed: Counter[str] = Counter()

    def add(self, account_id: str, step: Step) -> None:
        if step.issued:
            self._opened[account_id] = step.issued
        elif step.failed_pull:
            self._failed[account_id] += 1
        elif step.record is not None and not step.record.open_requests:
            self._closed.add(account_id)
            self._opened.pop(account_id, None)
            self._failed.pop(account_id, None)

    async def store(self, batch: WriteBatch, max_attempts: int) -> list[asyncpg.Record]:
        """Returns the pulls that failed an attempt."""
        connection, now_ms = batch.connection, batch.at_us // 1_000
        if self._closed:
            await connection.execute(_CLOSE, list(self._closed))
        if self._opened:
            await connection.execute(_OPEN, list(self._opened), list(self._opened.values()), now_ms)
        if not self._failed:
            return []
        return await connection.fetch(
            _COUNT_FAILURES, list(self._failed), list(self._failed.values()), max_attempts, now_ms
        )


def report_breaches(rows: Iterable[asyncpg.Record]) -> None:
    for account_id, _, attempts, breached_at_ms in rows:
        if breached_at_ms is not None:
            metrics.BREACHES.inc()
            log.error("host contract breach", account=account_id, attempts=attempts)


class Puller:
    def __init__(
        self, context: ServiceContext, session: aiohttp.ClientSession, admit: Callable[[bytes], Awaitable[object]]
    ):
        self._context = context
        self._session = session
        self._admit = admit

    async def send_due(self) -> bool:
        context, section = self._context, self._context.section
        interval_ms = round(section.pull_interval_s * 1_000)
        due = await context.database.fetch(_CLAIM_DUE, context.clock.now_ms(), interval_ms, section.pull_attempts)
        report_breaches(due)
        await asyncio.gather(*(self._ask(row[0], row[1]) for row in due if row["breached_at_ms"] is None))
        return len(due) == ROUND_PULLS

    async def _ask(self, account_id: str, request_id: str) -> None:
        section, snapshot, cause = self._context.section, bytearray(), None
        try:
            async with self._session.post(
                f"{section.host_url}/snapshot-requests",
                json={"accountId": account_id, "reconciliationRequestId": request_id},
                headers={"Authorization": f"Bearer {section.host_key}"} if section.host_key else None,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=ANSWER_TIMEOUT_S),
            ) as response:
                if not 200 <= response.status < 300:
                    cause = f"HTTP {response.status}"
                elif response.status != 202:
                    while len(snapshot) <= MAX_BYTES and (chunk := await response.content.readany()):
                        snapshot += chunk
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = str(error) or "no answer in time"
        metrics.PULLS.labels("none" if cause else "snapshot" if snapshot else "later").inc()
        if cause:
            log.warning("reconciliation pull failed", account=account_id, cause=cause)
        elif snapshot:
            await self._admit(bytes(snapshot))


async def open_pulls(database: Database, after: str, limit: int, *, breached: bool = False) -> list[Pull]:
    sql = _BREACHED_PULLS if breached else _OPEN_PULLS
    return [_pull(*row) for row in await database.fetch(sql, after, limit)]


async def pull_of(database: Database, account_id: str) -> Pull | None:
    rows = await database.fetch(_PULL_OF_ACCOUNT, account_id)
    return _pull(*rows[0]) if rows else None


async def ask_again(database: Database, account_id: str | None) -> int:
    """Gives breached pulls K more attempts, once the host has been fixed. Returns how many there were."""
    async with database.transaction() as connection:
        await connection.execute(
            "SELECT FROM segmentation_head FOR SHARE"
        )  # a write batch locks pulls in another order
        return int(await connection.fetchval(_ASK_AGAIN, account_id))


def _pull(account_id: str, request_id: str, attempts: int, breached_at_ms: int | None) -> Pull:
    return Pull(account_id, request_id, attempts, None if breached_at_ms is None else iso(breached_at_ms))
