"""What a statement adds to the chain of those before it: new entries, nothing, a gap or a contradiction."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from itertools import accumulate

from msgspec import Struct

from gateway.books.bank.formats.model import Entry, Statement, ending
from gateway.books.ledger.rules.post import day_of
from gateway.core.money import format_money


class Taken(Struct, frozen=True):
    """A statement that is in the books."""

    number: int
    name: str
    sequence: int | None
    opening: int
    closing: int
    until_ms: int
    through: date


class Known(Struct, frozen=True, gc=False):
    day: date
    amount: int
    reference: str
    format: str
    statement: int
    place: int


class History(Struct, frozen=True):
    """What the books have of one account."""

    head: Taken | None = None
    known: Sequence[Known] = ()  # in order, from the statement's first day to the head
    twins: Sequence[Taken] = ()  # statements that end at the same moment as this one
    opening: int | None = None  # of the first statement, if that ends later than this one
    openings: Sequence[int] = ()  # with no head: the approved sums that could be an opening balance


class Adds(Struct, frozen=True):
    entries: Sequence[Entry]
    leads: bool  # its closing balance is now the latest
    withdrawn: Sequence[Known] = ()


class Gap(Struct, frozen=True):
    cause: str


class Contradiction(Struct, frozen=True):
    cause: str


def place(statement: Statement, history: History) -> Adds | Gap | Contradiction:
    """For a statement whose fingerprint is new."""

    def money(amount: int) -> str:
        return format_money(amount, statement.currency)

    head, this = history.head, f"Statement {statement.name} of {statement.account}"
    if head is None:
        if statement.opening == 0 or statement.opening in history.openings:
            return Adds(statement.entries, leads=True)
        return Gap(
            f"{this} opens at {money(statement.opening)}, and the books have no statement before it. "
            "Import the earlier ones, or have that sum approved as an opening balance."
        )
    twins = [each for each in history.twins if (each.name, each.sequence) == (statement.name, statement.sequence)]
    # Some banks give all their statements one name, so one that goes on from its namesake is another statement.
    if twins and not twins[-1].opening != twins[-1].closing == statement.opening:
        return Contradiction(f"{this} was imported before, with other entries or balances.")
    fresh, _ = _compare(statement, history.known)
    moved, overlaps = sum(each.amount for each in fresh), len(fresh) < len(statement.entries)
    is_later = statement.until_ms >= head.until_ms or (
        _may_end_before(head.until_ms, statement.until_ms) and bool(fresh) and statement.opening == head.closing
    )
    if is_later and head.closing + moved == statement.closing:
        return Adds(fresh, leads=True)
    if is_later and statement.opening == head.closing and not _shares_a_reference(statement, history.known):
        return Adds(statement.entries, leads=True)  # the same amounts again on one day, with nothing to tell them by
    if not is_later and history.opening and not overlaps:
        return Adds((), leads=False)  # from before the books began, so the opening balance stands for it
    # One day's statements may end at the same moment, and then only their numbers tell which is the later.
    ours, latest = (statement.until_ms, statement.sequence or 0), (head.until_ms, head.sequence or 0)
    is_earlier = ours <= latest or (_may_end_before(statement.until_ms, head.until_ms) and overlaps and not fresh)
    if is_earlier and moved == 0 and statement.closing in _balances(history.known, head.closing):
        return Adds(fresh, leads=False)
    if ours >= latest and statement.opening != head.closing and not _shares_a_reference(statement, history.known):
        return Gap(
            f"A statement of {statement.account} is missing: {head.name} closed at {money(head.closing)}, "
            f"and {statement.name} opens at {money(statement.opening)}. Import what lies between them."
        )
    return Contradiction(
        f"{this} contradicts those already imported: with its entries the account would hold "
        f"{money(head.closing + moved)} after {head.name}, and it closes at {money(statement.closing)}."
    )


def skipped(statement: Statement, head: Taken | None) -> bool:
    """Whether the bank numbered statements between the two, though the balances follow on."""
    if head is None or head.sequence is None or statement.sequence is None:
        return False
    return statement.opening == head.closing and statement.sequence > head.sequence + 1


def correct(statement: Statement, history: History) -> Adds | Contradiction:
    """For the bank's new version of the account's latest statement."""
    head = history.head
    if head and (head.opening, head.until_ms) == (statement.opening, statement.until_ms):
        versions = {each.number for each in history.twins if each.opening == head.opening and each.name == head.name}
        fresh, gone = _compare(statement, [each for each in history.known if each.statement in versions])
        moved = sum(each.amount for each in fresh) - sum(each.amount for each in gone)
        if head.closing + moved == statement.closing:
            return Adds(fresh, leads=True, withdrawn=gone)
    return Contradiction(
        f"Statement {statement.name} of {statement.account} cannot replace the latest one, "
        "which it must match in its opening balance and in when it ends."
    )


def _compare(statement: Statement, known: Sequence[Known]) -> tuple[list[Entry], list[Known]]:
    """What only the statement has, and what only the books have.

    Entries are the same if their days and amounts are, unless references in one format tell them apart.
    """
    left: defaultdict[tuple[date, int, str], list[Known]] = defaultdict(list)
    for each in known:
        left[each.day, each.amount, each.reference if each.format == statement.format else ""].append(each)
    unmatched = []
    for entry in statement.entries:
        if same := left.get((entry.day, entry.amount, entry.reference)):
            same.pop()
        else:
            unmatched.append(entry)
    spare: defaultdict[tuple[date, int, bool], list[Known]] = defaultdict(list)
    for (day, amount, reference), entries in left.items():
        spare[day, amount, bool(reference)] += entries
    fresh = []
    for entry in unmatched:
        if alike := spare.get((entry.day, entry.amount, not entry.reference)):
            alike.pop()
        else:
            fresh.append(entry)
    return fresh, [each for entries in spare.values() for each in entries]


def _may_end_before(until_ms: int, other_ms: int) -> bool:
    """A balance that is dated by the day, as MT940's are, may have been struck at any time in that day."""
    return until_ms == ending(day_of(other_ms))[0] > other_ms


def _shares_a_reference(statement: Statement, known: Sequence[Known]) -> bool:
    references = {(each.day, each.reference) for each in known if each.reference and each.format == statement.format}
    return any((each.day, each.reference) in references for each in statement.entries)


def _balances(known: Sequence[Known], latest: int) -> set[int]:
    """What the account held at each step, working back from the head as far as the statement reaches."""
    return set(accumulate((-each.amount for each in reversed(known)), initial=latest))
