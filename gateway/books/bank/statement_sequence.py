"""Decides what a statement adds to those already imported: new entries, nothing, a gap or a contradiction.

Statements can come twice, out of order, overlapping or in two formats. Each entry must still be imported exactly once.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from itertools import accumulate

from msgspec import Struct

from gateway.books.bank.formats.model import Statement, StatementEntry, balance_cutoff
from gateway.books.ledger.rules.post import day_of
from gateway.core.money import format_money


class ImportedStatement(Struct, frozen=True):
    """A statement that is in the books."""

    number: int
    name: str
    sequence: int | None
    opening: int
    closing: int
    until_ms: int
    through: date


class ImportedEntry(Struct, frozen=True, gc=False):
    day: date
    amount: int
    reference: str
    format: str
    statement: int
    position: int


class AccountHistory(Struct, frozen=True):
    """What the books have of one account."""

    latest: ImportedStatement | None = None
    imported: Sequence[ImportedEntry] = ()  # in order, from the statement's first day to the latest
    same_cutoff: Sequence[ImportedStatement] = ()  # statements that end at the same moment as this one
    opening: int | None = None  # of the first statement, if that ends later than this one
    openings: Sequence[int] = ()  # with no statement yet: the approved sums that could be an opening balance


class Addition(Struct, frozen=True):
    entries: Sequence[StatementEntry]
    is_latest: bool  # its closing balance is now the latest
    withdrawn: Sequence[ImportedEntry] = ()


class Gap(Struct, frozen=True):
    cause: str


class Contradiction(Struct, frozen=True):
    cause: str


def check_continuity(statement: Statement, history: AccountHistory) -> Addition | Gap | Contradiction:
    """For a statement whose fingerprint is new."""

    def money(amount: int) -> str:
        return format_money(amount, statement.currency)

    latest, this = history.latest, f"Statement {statement.name} of {statement.account}"
    if latest is None:
        if statement.opening == 0 or statement.opening in history.openings:
            return Addition(statement.entries, is_latest=True)
        return Gap(
            f"{this} opens at {money(statement.opening)}, and the books have no statement before it. "
            "Import the earlier ones, or have that sum approved as an opening balance."
        )
    namesakes = [
        each for each in history.same_cutoff if (each.name, each.sequence) == (statement.name, statement.sequence)
    ]
    # Some banks give all their statements one name, so one that continues from its namesake is a new statement.
    if namesakes and not namesakes[-1].opening != namesakes[-1].closing == statement.opening:
        return Contradiction(f"{this} was imported before, with other entries or balances.")
    new_entries, _ = _compare(statement, history.imported)
    moved, overlaps = sum(each.amount for each in new_entries), len(new_entries) < len(statement.entries)
    is_later = statement.until_ms >= latest.until_ms or (
        _may_end_before(latest.until_ms, statement.until_ms)
        and bool(new_entries)
        and statement.opening == latest.closing
    )
    if is_later and latest.closing + moved == statement.closing:
        return Addition(new_entries, is_latest=True)
    if is_later and statement.opening == latest.closing and not _shares_a_reference(statement, history.imported):
        return Addition(
            statement.entries, is_latest=True
        )  # the same amounts again on one day, with no references to compare
    if not is_later and history.opening and not overlaps:
        return Addition((), is_latest=False)  # from before the books began, so the opening balance stands for it
    # One day's statements may end at the same moment, and then only their numbers tell which is the later.
    order, latest_order = (statement.until_ms, statement.sequence or 0), (latest.until_ms, latest.sequence or 0)
    is_earlier = order <= latest_order or (
        _may_end_before(statement.until_ms, latest.until_ms) and overlaps and not new_entries
    )
    if is_earlier and moved == 0 and statement.closing in _balances(history.imported, latest.closing):
        return Addition(new_entries, is_latest=False)
    if (
        order >= latest_order
        and statement.opening != latest.closing
        and not _shares_a_reference(statement, history.imported)
    ):
        return Gap(
            f"A statement of {statement.account} is missing: {latest.name} closed at {money(latest.closing)}, "
            f"and {statement.name} opens at {money(statement.opening)}. Import what lies between them."
        )
    return Contradiction(
        f"{this} contradicts those already imported: with its entries the account would hold "
        f"{money(latest.closing + moved)} after {latest.name}, and it closes at {money(statement.closing)}."
    )


def skips_numbers(statement: Statement, latest: ImportedStatement | None) -> bool:
    """Whether the bank numbered statements between the two, though the balances follow on."""
    if latest is None or latest.sequence is None or statement.sequence is None:
        return False
    return statement.opening == latest.closing and statement.sequence > latest.sequence + 1


def check_replacement(statement: Statement, history: AccountHistory) -> Addition | Contradiction:
    """For the bank's corrected version of the account's latest statement."""
    latest = history.latest
    if latest and (latest.opening, latest.until_ms) == (statement.opening, statement.until_ms):
        versions = {
            each.number for each in history.same_cutoff if each.opening == latest.opening and each.name == latest.name
        }
        new_entries, withdrawn = _compare(statement, [each for each in history.imported if each.statement in versions])
        moved = sum(each.amount for each in new_entries) - sum(each.amount for each in withdrawn)
        if latest.closing + moved == statement.closing:
            return Addition(new_entries, is_latest=True, withdrawn=withdrawn)
    return Contradiction(
        f"Statement {statement.name} of {statement.account} cannot replace the latest one, "
        "which it must match in its opening balance and in when it ends."
    )


def _compare(
    statement: Statement, imported: Sequence[ImportedEntry]
) -> tuple[list[StatementEntry], list[ImportedEntry]]:
    """Returns the entries that only the statement has, and those that only the books have.

    Entries are the same if their days and amounts are, unless references in one format tell them apart.
    """
    left: defaultdict[tuple[date, int, str], list[ImportedEntry]] = defaultdict(list)
    for each in imported:
        left[each.day, each.amount, each.reference if each.format == statement.format else ""].append(each)
    unmatched = []
    for entry in statement.entries:
        if same := left.get((entry.day, entry.amount, entry.reference)):
            same.pop()
        else:
            unmatched.append(entry)
    spare: defaultdict[tuple[date, int, bool], list[ImportedEntry]] = defaultdict(list)
    for (day, amount, reference), entries in left.items():
        spare[day, amount, bool(reference)] += entries
    new_entries = []
    for entry in unmatched:
        if alike := spare.get((entry.day, entry.amount, not entry.reference)):
            alike.pop()
        else:
            new_entries.append(entry)
    return new_entries, [each for entries in spare.values() for each in entries]


def _may_end_before(until_ms: int, other_ms: int) -> bool:
    """A balance that is dated by the day, as MT940's are, may have been struck at any time in that day."""
    return until_ms == balance_cutoff(day_of(other_ms))[0] > other_ms


def _shares_a_reference(statement: Statement, imported: Sequence[ImportedEntry]) -> bool:
    references = {(each.day, each.reference) for each in imported if each.reference and each.format == statement.format}
    return any((each.day, each.reference) in references for each in statement.entries)


def _balances(imported: Sequence[ImportedEntry], latest_order: int) -> set[int]:
    """What the account held at each step, working back from the latest as far as the statement reaches."""
    return set(accumulate((-each.amount for each in reversed(imported)), initial=latest_order))
