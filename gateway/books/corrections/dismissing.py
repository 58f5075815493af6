"""Dismissing records of the books' own log that can never be posted, such as forged ones. They stay in the log."""

from collections.abc import Sequence
from functools import partial

from msgspec import Struct

from gateway.books.approvals.action import Action
from gateway.books.ledger import own_log, parking
from gateway.books.ledger.drafting import Basis, Draft, decide, draft
from gateway.books.ledger.rulebook import default_rulebook
from gateway.core.errors import Refusal
from gateway.core.logs import scrub
from gateway.core.settings import Settings
from gateway.events.approvals import Approval
from gateway.events.log import entry_of
from gateway.events.movements import CorrectionRecord
from gateway.operators.signatures import PublicKeys, public_keys
from gateway.storage.database import Database
from gateway.storage.schema import Connection

KIND = "books.dismissal"
MAX_RECORDS = 100  # in one proposal: more than an approver can really read
MAX_SHOWN_BYTES = 4_000  # of a record; a correction of forty lines fits

_PARKED = "SELECT position, record, subject FROM parked WHERE log = $1 AND position = ANY($2::bigint[]) AND waits"
_DISMISS = """
UPDATE parked SET dismissed_by = $3 WHERE log = $1 AND position = ANY($2::bigint[]) AND waits RETURNING subject
"""


class Dismissal(Struct, frozen=True):
    dismisses: tuple[int, ...]  # positions in the books' log
    records: tuple[str, ...]  # as the two operators saw them


def dismissing(settings: Settings) -> Action[Dismissal]:
    return Action(KIND, Dismissal, _describe, partial(_check, settings), _carry_out)


async def dismissal_of(books: Database | Connection, positions: Sequence[int]) -> Dismissal:
    wanted = sorted(set(positions))
    if not 0 < len(wanted) <= MAX_RECORDS:
        raise Refusal(None, f"Give from 1 to {MAX_RECORDS} positions.")
    bodies = {position: body for position, body, _ in await books.fetch(_PARKED, own_log.NAME, wanted)}
    for position in wanted:
        if position not in bodies:
            raise Refusal(
                None,
                f"Nothing is parked at position {position} of the books' log. A shard's record is never dismissed.",
            )
    shown = (scrub(bodies[each].decode(errors="replace")).encode()[:MAX_SHOWN_BYTES] for each in wanted)
    return Dismissal(tuple(wanted), tuple(repr(each)[2:-1] for each in shown))


def _describe(dismissal: Dismissal) -> str:
    pairs = zip(dismissal.dismisses, dismissal.records, strict=True)
    return "\n".join(
        ["These parked records will never be posted:", *(f"  position {at}: {text}" for at, text in pairs)]
    )


async def _check(settings: Settings, connection: Connection, dismissal: Dismissal) -> None:
    if await dismissal_of(connection, dismissal.dismisses) != dismissal:
        raise Refusal(None, "The parked records are not as this proposal describes them.")
    keys = public_keys(settings)
    for position, body, subject in await connection.fetch(_PARKED, own_log.NAME, dismissal.dismisses):
        if await _could_post(connection, keys, position, body, subject):
            raise Refusal(
                None, f"The record at position {position} is sound. Mend what holds it up, then `books parked retry`."
            )


async def _could_post(connection: Connection, keys: PublicKeys, position: int, body: bytes, subject: str) -> bool:
    """By the default rules, which have one for every kind, so that a gap in those in force dismisses nothing."""
    drafted = draft(entry_of(position, body, subject), Basis(default_rulebook(), None, keys))
    if not isinstance(drafted, Draft):
        return False
    if isinstance(drafted.entry.record, CorrectionRecord):
        return bool(await connection.fetchval("SELECT done FROM approvals WHERE proposal = $1", subject))
    sql = "SELECT event_id, seq FROM transactions WHERE event_id = ANY($1::text[])"
    posted = await connection.fetch(sql, [each.fact.event_id for each in drafted.transactions])
    accepted, _ = decide([drafted], {row[0]: row[1] for row in posted}, ())
    return bool(accepted)


async def _carry_out(connection: Connection, dismissal: Dismissal, approval: Approval, _now_ms: int) -> str:
    for (subject,) in await connection.fetch(_DISMISS, own_log.NAME, dismissal.dismisses, approval.proposal):
        await parking.ask_for_retry(connection, subject)  # those that waited behind it
    return _describe(dismissal)
