"""Decides, without I/O, what happens to each record of a page: it is posted, skipped as a duplicate, or parked."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date

from msgspec import Struct

from gateway.books.ledger.rules.facts import UnpostableRecord
from gateway.books.ledger.rules.post import period_for, post
from gateway.books.ledger.rules.rulebook import Rulebook
from gateway.books.ledger.transaction import Transaction
from gateway.events.books_records import CorrectionRecord
from gateway.events.log import LogEntry, UnreadableEntry, subject_of
from gateway.operators.signatures import PublicKeys, approval_error

UNREADABLE = "it cannot be read"


class PostingContext(Struct, frozen=True):
    """Everything that a posting depends on, apart from its record."""

    rulebook: Rulebook
    closed_through: date | None
    keys: PublicKeys = {}  # with none, every correction is parked


class Draft(Struct, frozen=True, gc=False):
    """A record with the transactions that it would post."""

    entry: LogEntry
    period: date
    transactions: list[Transaction]


class RefusedRecord(Struct, frozen=True):
    """A record that must be parked."""

    entry: LogEntry | UnreadableEntry
    cause: str

    @property
    def subject(self) -> str:
        return subject_of(self.entry)


def draft_posting(entry: LogEntry | UnreadableEntry, context: PostingContext) -> Draft | RefusedRecord:
    if isinstance(entry, UnreadableEntry):
        return RefusedRecord(entry, f"{UNREADABLE}: {entry.cause}")
    record = entry.record
    if isinstance(record, CorrectionRecord) and (flaw := approval_error(record.approval, context.keys, record.at_ms)):
        return RefusedRecord(entry, f"its approval is no good: {flaw}")
    try:
        period = period_for(entry.record.at_ms, context.closed_through)
        return Draft(entry, period, post(entry.record, context.rulebook, period))
    except UnpostableRecord as fault:
        return RefusedRecord(entry, str(fault))


def screen_drafts(
    drafts: Sequence[Draft | RefusedRecord], posted: Mapping[str, int | None], blocked: Iterable[str]
) -> tuple[list[Draft], list[RefusedRecord]]:
    """Drops the transactions that are already posted, and refuses the records that conflict or must wait.

    `posted` maps an event id to the `seq` of the record that posted it, or to None if a record that a restore lost
    posted different money under it. `blocked` has the objects with a parked record.
    """
    posted, blocked = dict(posted), set(blocked)
    accepted, refused = [], []
    for each in drafts:
        if isinstance(each, Draft) and each.transactions:
            each = _screen_draft(each, posted, blocked)
        if isinstance(each, Draft):
            accepted.append(each)
        else:
            refused.append(each)
            blocked.add(each.subject)
    return accepted, refused


def _screen_draft(draft: Draft, posted: dict[str, int | None], blocked: set[str]) -> Draft | RefusedRecord:
    new = []
    for transaction in draft.transactions:
        fact = transaction.fact
        if fact.event_id not in posted:
            new.append(transaction)
        elif posted[fact.event_id] is None:
            return RefusedRecord(draft.entry, f"a record that a restore lost has posted {fact.event_id} otherwise")
        elif posted[fact.event_id] != fact.seq:
            return RefusedRecord(draft.entry, f"record {posted[fact.event_id]} has already posted {fact.event_id}")
    if new and fact.subject in blocked:
        return RefusedRecord(draft.entry, "it waits for an earlier record of the same object")
    for transaction in new:
        posted[transaction.fact.event_id] = fact.seq
    return draft if len(new) == len(draft.transactions) else Draft(draft.entry, draft.period, new)
