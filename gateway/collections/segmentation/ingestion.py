"""Takes updates in: each is kept as it came, classified by the model, and answered once that is durable."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Iterator, Sequence

import asyncpg
from msgspec import Raw, Struct
from msgspec.structs import replace

from gateway.collections.segmentation import metrics, pulls
from gateway.collections.segmentation.model import Unreadable, Update, decode_record, process, read_update
from gateway.collections.segmentation.writer import Account, Turns
from gateway.core.batcher import Batcher
from gateway.core.logs import log
from hotpath import mask_card_numbers

TURN_UPDATES = 1_000  # under a tenth of a second, for which other writers wait
TURN_BYTES = 1024 * 1024  # reading malformed updates is slow, and holds up every other request
READ_UPDATES = 50  # read at one go, in about the time of a round trip to the store

_ACCOUNTS = "SELECT account_id, seq, record FROM account_records WHERE account_id = ANY($1::text[])"

Delivery = tuple[bytes, Update | Unreadable]


class Result(Struct, frozen=True, gc=False, omit_defaults=True):
    classification: str
    record: Raw
    reason: str | None = None


class Ingestion:
    def __init__(self, turns: Turns, max_attempts: int) -> None:
        self._turns = turns
        self._max_attempts = max_attempts
        self._singles = Batcher(self.many)

    async def one(self, raw: bytes) -> Result:
        return await self._singles.submit(raw)

    async def many(self, raws: Sequence[bytes]) -> list[Result]:
        """In order, over as many commits as it takes. If it fails part of the way, all can be sent again."""
        results: list[Result] = []
        for part in _parts(raws):
            results += await self._store(await _read(part))
        return results

    async def _store(self, deliveries: list[Delivery]) -> list[Result]:
        ids = sorted({update.account_id for _, update in deliveries if isinstance(update, Update)})
        results, notes, request_id = [], pulls.Notes(), secrets.token_hex(16)
        async with self._turns.take() as turn:
            rules, accounts = turn.active.rules, _accounts(await turn.connection.fetch(_ACCOUNTS, ids))
            for raw, update in deliveries:
                if isinstance(update, Unreadable):
                    step = process(None, update, rules, request_id)
                    turn.enter(raw, None, None, step)
                    results.append(Result(step.classification, Raw(b"null"), step.reason))
                    continue
                if (account := accounts.get(update.account_id)) is None:
                    account = accounts[update.account_id] = Account(update.account_id)
                before = account.record
                step = process(before, update, rules, request_id)
                entry = turn.enter(raw, account, update.host_seq, step)
                if step.decided:
                    turn.decide(account, step, update.schema_version, entry)
                if step.issued or (before is not None and before.open_requests):
                    notes.add(account.id, step)
                    request_id = secrets.token_hex(16)
                results.append(Result(step.classification, account.encoded, step.reason))
            breaches = await notes.store(turn, self._max_attempts)
        pulls.raise_alarms(breaches)
        _count(results)
        return results


def _parts(raws: Sequence[bytes]) -> Iterator[Sequence[bytes]]:
    first, size = 0, 0
    for place, raw in enumerate(raws):
        if place - first == TURN_UPDATES or size >= TURN_BYTES:
            yield raws[first:place]
            first, size = place, 0
        size += len(raw)
    yield raws[first:]


def _accounts(rows: list[asyncpg.Record]) -> dict[str, Account]:
    return {name: Account(name, seq, decode_record(record), Raw(record)) for name, seq, record in rows}


def _count(results: list[Result]) -> None:
    counts = Counter(result.classification for result in results)
    for classification, count in counts.items():
        metrics.UPDATES.labels(classification).inc(count)
    if counts["DeadLetter"]:
        log.warning("dead letters", count=counts["DeadLetter"])


async def _read(raws: Sequence[bytes]) -> list[Delivery]:
    """Gives way often, so that another request's turn keeps the store busy meanwhile."""
    deliveries: list[Delivery] = []
    for first in range(0, len(raws), READ_UPDATES):
        await asyncio.sleep(0)
        deliveries += map(_delivery, raws[first : first + READ_UPDATES])
    return deliveries


def _delivery(raw: bytes) -> Delivery:
    update = read_update(raw)
    if isinstance(update, Update) and update.state is not None:
        return raw, update
    # What breaks the schema can hold anything. It is kept without card numbers, provided that it still reads the same.
    if (starred := mask_card_numbers(raw)) != raw:
        for masked in (starred, starred.replace(b"*", b"1")):  # a bare number cannot hold stars
            if replace(again := read_update(masked), problem="") == replace(update, problem=""):
                return masked, again
    return raw, update
