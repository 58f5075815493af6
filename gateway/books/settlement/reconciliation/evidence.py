"""Reports to the api what settlement files prove about payments that are still open.

The books never change a payment. They send evidence, and the payment's lifecycle decides what follows from it:

- A line settles a pending operation, or shows a chargeback or its reversal. `rules.py` finds these.
- The files cover all the time in which an operation could have been paid, and lack it: `report_absences`.
- An operation is open again although a line has settled it: `SettledOperationReporter`.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import msgspec
from msgspec import Struct

from adapters.registry import ConnectedProvider
from gateway.books.settlement.reconciliation.rules import line_name, reportable_ref
from gateway.core.clock import DAY_MS, Clock, iso
from gateway.core.errors import Unavailable
from gateway.core.ids import created_ms
from gateway.core.settings import Link
from gateway.events.settlement_evidence import (
    MAX_TRANSITIONS,
    OPEN_OPERATIONS_PATH,
    TRANSITIONS_PATH,
    AbsenceEvidence,
    SettledEvidence,
    Transition,
    TransitionVerdict,
)
from gateway.storage.connection import Connection
from gateway.storage.database import Database

T = TypeVar("T")

API_TIMEOUT_S = 30  # for a full batch of transitions on a busy api

SendEvidence = Callable[[Sequence[Transition]], Awaitable[list[TransitionVerdict]]]  # raises Unavailable

_COVERED_PERIODS = """
SELECT lower(span), upper(span)
FROM unnest((SELECT range_agg(covers) FROM settlement_batches WHERE provider = $1)) AS span
WHERE NOT EXISTS (SELECT FROM settlement_batches WHERE provider = $1 AND importing IS NOT NULL)
"""
# A pending operation is not absent if:
# - a line is matched to it, since a restored shard can have a settled operation pending again
# - a line that is waiting or is an open break has any of its references
# - an unmatched line has its amount, since that could be the operation under a reference that we never learned.
_ABSENT_OPERATIONS = """
WITH exceptions AS MATERIALIZED (
    SELECT * FROM settlement_lines line WHERE state IN ('waiting', 'unmatched', 'disputed') AND provider = $1
      AND type <> 'refund_reversal'
      AND (state <> 'unmatched' OR (SELECT state FROM breaks WHERE withdrawn_ms IS NULL
                                    AND id = 'line_' || lpad(line.id::text, 12, '0')) = 'open')
), pending AS (
    SELECT * FROM settlement_items WHERE state = 'pending' AND provider = $1 AND asked_through_ms < $2
      AND NOT EXISTS (SELECT FROM settlement_lines WHERE state = 'matched'
                      AND item = CASE kind WHEN 'capture' THEN charge ELSE settlement_items.id END)
), named AS (
    SELECT name FROM pending, unnest(ARRAY[id, provider_ref, charge]) AS name WHERE name <> ''
    INTERSECT SELECT unnest(ARRAY[item, reference, provider_ref, payment_ref]) FROM exceptions
)
SELECT id FROM pending
WHERE id NOT IN (TABLE named) AND provider_ref NOT IN (TABLE named)
  AND (kind <> 'capture' OR charge NOT IN (TABLE named))
  AND (currency, amount) NOT IN (
      SELECT currency, abs(gross) FROM exceptions
      WHERE state = 'unmatched' AND reference = '' AND type IN ('payment', 'refund', 'unknown'))
"""
_MARK_REPORTED = "UPDATE settlement_items SET asked_through_ms = $2 WHERE id = ANY($1::text[])"

REPORT_POLL_S = 2  # between checks of the business clock
REPORT_EVERY_MS = 300_000  # of business time. A settled operation is seldom open again, so this need not be quick
# How long a rejected refund's reversal line is awaited. It is less than any provider's time to resubmit.
REVERSAL_WAIT_MS = 7 * DAY_MS

# A capture's line is matched to its charge. It outweighs a rejection that is reported later, since the merchant may
# have been paid from it. A provider debits a refund before the card scheme accepts it, so a refund's line outweighs a
# rejection only if no reversal has brought the money back.
_SETTLED_OPERATIONS = """
SELECT its.id, line.id, line.provider, abs(gross), line.currency, line.provider_ref
FROM settlement_items its JOIN settlement_lines line ON item = CASE kind WHEN 'capture' THEN charge ELSE its.id END
WHERE its.id = ANY($1::text[])
  AND (its.state IN ('done', 'pending') OR (its.state = 'resubmitting' AND (kind <> 'refund' OR (
      its.at_ms <= $2
      AND (SELECT coalesce(sum(gross), 0) FROM settlement_lines WHERE item = its.id AND state = 'disputed') <= 0))))
  AND line.state = 'matched' AND type = CASE kind WHEN 'refund' THEN 'refund' ELSE 'payment' END
  AND NOT EXISTS (SELECT FROM settlement_lines WHERE item = its.id AND state = 'matched' AND type = 'refund_reversal')
"""


class _TransitionsReply(Struct, frozen=True):
    verdicts: list[TransitionVerdict]


class _OpenOperationsReply(Struct, frozen=True):
    operations: list[str]


async def send_evidence(link: Link, transitions: Sequence[Transition]) -> list[TransitionVerdict]:
    return (await _call_api(link, "POST", TRANSITIONS_PATH, _TransitionsReply, {"transitions": transitions})).verdicts


async def fetch_open_operations(link: Link) -> list[str]:
    return (await _call_api(link, "GET", OPEN_OPERATIONS_PATH, _OpenOperationsReply)).operations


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


async def report_absences(connection: Connection, provider: ConnectedProvider, send: SendEvidence) -> None:
    """Reports the pending operations that no file mentions, though the files cover their whole finality window."""
    periods = await connection.fetch(_COVERED_PERIODS, provider.name)
    absent = await connection.fetch(_ABSENT_OPERATIONS, provider.name, periods[-1][1]) if periods else []
    finality_ms = provider.capabilities.finality_s * 1_000
    for from_ms, through_ms in periods:
        ids = [name for (name,) in absent if from_ms <= created_ms(name) <= through_ms - finality_ms]
        files = f"the files from {iso(from_ms)} to {iso(through_ms)}"
        for start in range(0, len(ids), MAX_TRANSITIONS):
            page = ids[start : start + MAX_TRANSITIONS]
            verdicts = await send([AbsenceEvidence(provider.name, name, files, through_ms // 1_000) for name in page])
            reported = [name for name, verdict in zip(page, verdicts, strict=True) if verdict != "try_again"]
            await connection.execute(_MARK_REPORTED, reported, through_ms)


class SettledOperationReporter:
    """Reports operations that a line has settled and that are open again, after a restore or a late rejection.

    Nothing else would close them: their lines are matched already, and no later file will mention them.
    """

    def __init__(
        self, books: Database, clock: Clock, send: SendEvidence, fetch_open: Callable[[], Awaitable[list[str]]]
    ) -> None:
        self._books = books
        self._clock = clock
        self._send = send
        self._fetch_open = fetch_open
        self._due_ms = clock.now_ms() + REPORT_EVERY_MS

    async def step(self) -> None:
        """Writes nothing to the books, so it needs no lock."""
        if (now_ms := self._clock.now_ms()) < self._due_ms:
            return
        self._due_ms = now_ms + REPORT_EVERY_MS  # even if this fails, since listing open operations loads the shards
        ids = await self._fetch_open()
        for start in range(0, len(ids), MAX_TRANSITIONS):
            page = ids[start : start + MAX_TRANSITIONS]
            rows = await self._books.fetch(_SETTLED_OPERATIONS, page, now_ms - REVERSAL_WAIT_MS)
            evidence = [
                SettledEvidence(provider, operation, line_name(line), amount, currency, reportable_ref(ref))
                for operation, line, provider, amount, currency, ref in rows
            ]
            if evidence:
                await self._send(evidence)
