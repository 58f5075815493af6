"""Decides, without I/O, what becomes of each record in a page: posted, already posted, or parked."""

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
    """All that a posting depends on, apart from its record."""

    rulebook: Rulebook
    closed_through: date | None
    keys: PublicKeys = {}  # with none, every correction is parked


class Draft(Struct, frozen=True, gc=False):
    entry: LogEntry
    period: date
    transactions: list[Transaction]


class RefusedRecord(Struct, frozen=True):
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
    drafts: Sequence[Draft | RefusedRecord], posted: Mapping[str, int | None], held: Iterable[str]
) -> tuple[list[Draft], list[RefusedRecord]]:
    """`posted` has the `seq` of the record that posted each event id, or None if a lost record posted it otherwise.

    `held` is the objects with a parked record.
    """
    posted, held = dict(posted), set(held)
    accepted, refused = [], []
    for each in drafts:
        if isinstance(each, Draft) and each.transactions:
            each = _screen(each, posted, held)
        if isinstance(each, Draft):
            accepted.append(each)
        else:
            refused.append(each)
            held.add(each.subject)
    return accepted, refused


def _screen(each: Draft, posted: dict[str, int | None], held: set[str]) -> Draft | RefusedRecord:
    new = []
    for transaction in each.transactions:
        fact = transaction.fact
        if fact.event_id not in posted:
            new.append(transaction)
        elif posted[fact.event_id] is None:
            return RefusedRecord(each.entry, f"a record that a restore lost has posted {fact.event_id} otherwise")
        elif posted[fact.event_id] != fact.seq:
            return RefusedRecord(each.entry, f"record {posted[fact.event_id]} has already posted {fact.event_id}")
    if new and fact.subject in held:
        return RefusedRecord(each.entry, "it waits for an earlier record of the same object")
    for transaction in new:
        posted[transaction.fact.event_id] = fact.seq
    return each if len(new) == len(each.transactions) else Draft(each.entry, each.period, new)
