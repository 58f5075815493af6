"""The proposal to dismiss parked records that can never be posted, so that they stop blocking. They stay in their log.

A record of the books' own log may be dismissed if it is invalid, such as a forged one. A shard's record reports money
that really moved, so it may be dismissed only if it contradicts a posting whose record the shard lost in a restore.
"""

from collections.abc import Sequence
from functools import partial

import msgspec
from msgspec import Struct

from gateway.books.approvals.action import BooksAction
from gateway.books.ledger.input import books_log
from gateway.books.ledger.poster import parked_records
from gateway.books.ledger.poster.decisions import Draft, PostingContext, RefusedRecord, draft_posting, screen_drafts
from gateway.books.ledger.queries.lost_facts import match_lost_facts
from gateway.books.ledger.rules.facts import Fact
from gateway.books.ledger.rules.rulebook import default_rulebook
from gateway.books.settlement.reconciliation.mismatch_acceptance import find_forged_acceptances
from gateway.core.errors import Refusal
from gateway.core.logs import scrub
from gateway.core.settings import Settings
from gateway.events.approvals import Approval
from gateway.events.books_records import CorrectionRecord
from gateway.events.log import decode_entry
from gateway.operators.signatures import PublicKeys, public_keys
from gateway.storage.connection import Connection
from gateway.storage.database import Database

KIND = "books.dismissal"
MAX_RECORDS = 100  # in one proposal: more than an approver can really read
MAX_SHOWN_BYTES = 4_000  # of a record; a correction of forty lines fits

# If two share a position, the earlier one is a record that its shard lost in a restore.
_PARKED = """
SELECT DISTINCT ON (position) position, record, subject, number FROM parked
WHERE log = $1 AND position = ANY($2::bigint[]) AND waits ORDER BY position, number DESC
"""
_DISMISS = f"""
UPDATE parked SET dismissed_by = $3 WHERE number IN (SELECT number FROM ({_PARKED}) AS chosen) RETURNING subject
"""


class RecordDismissal(Struct, frozen=True):
    dismisses: tuple[int, ...]  # positions in the log
    records: tuple[str, ...]  # as the two operators saw them
    log: str = books_log.NAME


def dismissal_action(settings: Settings) -> BooksAction[RecordDismissal]:
    return BooksAction(KIND, RecordDismissal, _describe, partial(_check, settings), _execute)


async def build_dismissal(
    books: Database | Connection, positions: Sequence[int], log: str = books_log.NAME
) -> RecordDismissal:
    wanted = sorted(set(positions))
    if not 0 < len(wanted) <= MAX_RECORDS:
        raise Refusal(None, f"Give from 1 to {MAX_RECORDS} positions.")
    # A shard's record has the buyer's details, and a proposal is kept for ever. So it shows only the record's facts.
    bodies = {
        position: body if log == books_log.NAME else msgspec.json.encode(_facts(position, body, subject))
        for position, body, subject, _ in await books.fetch(_PARKED, log, wanted)
    }
    for position in wanted:
        if position not in bodies:
            raise Refusal(None, f"Nothing is parked at {log}, position {position}. See `tillgate books parked list`.")
    shown = (scrub(bodies[each].decode(errors="replace")).encode()[:MAX_SHOWN_BYTES] for each in wanted)
    return RecordDismissal(tuple(wanted), tuple(repr(each)[2:-1] for each in shown), log)


def _describe(dismissal: RecordDismissal) -> str:
    pairs = zip(dismissal.dismisses, dismissal.records, strict=True)
    lines = (f"  {dismissal.log}, position {at}: {text}" for at, text in pairs)
    return "\n".join(["These parked records will never be posted:", *lines])


async def _check(settings: Settings, connection: Connection, dismissal: RecordDismissal) -> None:
    if await build_dismissal(connection, dismissal.dismisses, dismissal.log) != dismissal:
        raise Refusal(None, "The parked records are not as this proposal describes them.")
    keys = public_keys(settings)
    for position, body, subject, _ in await connection.fetch(_PARKED, dismissal.log, dismissal.dismisses):
        if dismissal.log != books_log.NAME:
            if None not in (await match_lost_facts(connection, _facts(position, body, subject))).values():
                raise Refusal(
                    None,
                    f"The record at position {position} contradicts nothing that a restore lost, and a shard's record "
                    "is dismissed for no other cause. Mend what holds it up, then `books parked retry`.",
                )
        elif await _could_post(connection, keys, position, body, subject):
            raise Refusal(
                None, f"The record at position {position} is sound. Mend what holds it up, then `books parked retry`."
            )


def _draft(position: int, body: bytes, subject: str, keys: PublicKeys) -> Draft | RefusedRecord:
    """Uses the packaged rules, which cover every kind, so that a missing rule is never grounds for a dismissal."""
    return draft_posting(decode_entry(position, body, subject), PostingContext(default_rulebook(), None, keys))


def _facts(position: int, body: bytes, subject: str) -> list[Fact]:
    """The facts that a shard's record would post."""
    drafted = _draft(position, body, subject, {})
    return [each.fact for each in drafted.transactions] if isinstance(drafted, Draft) else []


async def _could_post(connection: Connection, keys: PublicKeys, position: int, body: bytes, subject: str) -> bool:
    drafted = _draft(position, body, subject, keys)
    if not isinstance(drafted, Draft) or await find_forged_acceptances(connection, [subject], keys):
        return False
    if isinstance(drafted.entry.record, CorrectionRecord):
        return bool(await connection.fetchval("SELECT done FROM approvals WHERE proposal = $1", subject))
    sql = "SELECT event_id, seq FROM transactions WHERE event_id = ANY($1::text[])"
    posted = await connection.fetch(sql, [each.fact.event_id for each in drafted.transactions])
    accepted, _ = screen_drafts([drafted], {row[0]: row[1] for row in posted}, ())
    return bool(accepted)


async def _execute(connection: Connection, dismissal: RecordDismissal, approval: Approval, _now_ms: int) -> str:
    for (subject,) in await connection.fetch(_DISMISS, dismissal.log, dismissal.dismisses, approval.proposal):
        await parked_records.request_retry(connection, subject)  # those that waited behind it
    return _describe(dismissal)
