"""Takes updates in: each is kept as it came, classified by the model, and answered once that is durable."""

import secrets
from collections import Counter
from collections.abc import Sequence

from msgspec import Raw, Struct
from msgspec.structs import replace

from gateway.collections.segmentation import metrics, pulls
from gateway.collections.segmentation.model import Unreadable, Update, decode_record, process, read_update
from gateway.collections.segmentation.turns import Account, Turns
from gateway.core.batcher import Batcher
from gateway.core.logs import log
from hotpath import mask_card_numbers

TURN_UPDATES = 1_000  # under a tenth of a second, for which other writers wait
TURN_BYTES = 1024 * 1024  # reading malformed updates is slow, and holds up every other request

_ACCOUNTS = "SELECT account_id, seq, record FROM accounts WHERE account_id = ANY($1::text[])"

Delivery = tuple[bytes, Update | Unreadable]


class Result(Struct, frozen=True, gc=False, omit_defaults=True):
    classification: str
    record: Raw
    reason: str | None = None


class Ingestion:
    def __init__(self, turns: Turns, max_attempts: int) -> None:
        self._turns = turns
        self._max_attempts = max_attempts
        self._singles = Batcher(self._store)

    async def one(self, raw: bytes) -> Result:
        return await self._singles.submit(_delivery(raw))

    async def many(self, raws: Sequence[bytes]) -> list[Result]:
        """In order, over as many commits as it takes. If it fails part of the way, all can be sent again."""
        results: list[Result] = []
        batch: list[Delivery] = []
        size = 0
        for raw in raws:
            batch.append(_delivery(raw))
            size += len(raw)
            if len(batch) == TURN_UPDATES or size >= TURN_BYTES:
                results += await self._store(batch)
                batch, size = [], 0
        return results + (await self._store(batch) if batch else [])

    async def _store(self, deliveries: list[Delivery]) -> list[Result]:
        ids = {update.account_id for _, update in deliveries if isinstance(update, Update)}
        results, notes, request_id = [], pulls.Notes(), secrets.token_hex(16)
        async with self._turns.take() as turn:
            rules = turn.active.rules
            accounts = {
                account_id: Account(account_id, seq, decode_record(record), Raw(record))
                for account_id, seq, record in await turn.connection.fetch(_ACCOUNTS, list(ids))
            }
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


def _count(results: list[Result]) -> None:
    counts = Counter(result.classification for result in results)
    for classification, count in counts.items():
        metrics.UPDATES.labels(classification).inc(count)
    if counts["DeadLetter"]:
        log.warning("dead letters", count=counts["DeadLetter"])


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
