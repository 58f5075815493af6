"""Decides, without I/O, what becomes of each record in a page: posted, already posted, or parked."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date

from msgspec import Struct

from gateway.books.ledger.rules.facts import Unpostable
from gateway.books.ledger.rules.post import period_for, post
from gateway.books.ledger.rules.rulebook import Rulebook
from gateway.books.ledger.transaction import Transaction
from gateway.events.books_records import CorrectionRecord
from gateway.events.log import Entry, Unreadable, subject_of
from gateway.operators.signatures import PublicKeys, approval_error

UNREADABLE = "it cannot be read"


class Basis(Struct, frozen=True):
    """All that a posting depends on, apart from its record."""

    rulebook: Rulebook
    closed_through: date | None
    keys: PublicKeys = {}  # with none, every correction is parked


class Draft(Struct, frozen=True, gc=False):
    entry: Entry
    period: date
    transactions: list[Transaction]


class Refused(Struct, frozen=True):
    entry: Entry | Unreadable
    cause: str

    @property
    def subject(self) -> str:
        return subject_of(self.entry)


def draft(entry: Entry | Unreadable, basis: Basis) -> Draft | Refused:
    if isinstance(entry, Unreadable):
        return Refused(entry, f"{UNREADABLE}: {entry.cause}")
    record = entry.record
    if isinstance(record, CorrectionRecord) and (flaw := approval_error(record.approval, basis.keys, record.at_ms)):
        return Refused(entry, f"its approval is no good: {flaw}")
    try:
        period = period_for(entry.record.at_ms, basis.closed_through)
        return Draft(entry, period, post(entry.record, basis.rulebook, period))
    except Unpostable as fault:
        return Refused(entry, str(fault))


def decide(
    drafts: Sequence[Draft | Refused], posted: Mapping[str, int | None], held: Iterable[str]
) -> tuple[list[Draft], list[Refused]]:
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


def _screen(each: Draft, posted: dict[str, int | None], held: set[str]) -> Draft | Refused:
    new = []
    for transaction in each.transactions:
        fact = transaction.fact
        if fact.event_id not in posted:
            new.append(transaction)
        elif posted[fact.event_id] is None:
            return Refused(each.entry, f"a record that a restore lost has posted {fact.event_id} otherwise")
        elif posted[fact.event_id] != fact.seq:
            return Refused(each.entry, f"record {posted[fact.event_id]} has already posted {fact.event_id}")
    if new and fact.subject in held:
        return Refused(each.entry, "it waits for an earlier record of the same object")
    for transaction in new:
        posted[transaction.fact.event_id] = fact.seq
    return each if len(new) == len(each.transactions) else Draft(each.entry, each.period, new)
