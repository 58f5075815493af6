"""The posting function: a record, a rulebook and a period give transactions. It is pure, so a replay gives the same."""

import functools
from datetime import date, timedelta

from msgspec.structs import replace

from gateway.books.ledger.rules.facts import REVERSALS, Fact, UnpostableRecord, correction_of, facts_of
from gateway.books.ledger.rules.rulebook import Rulebook
from gateway.books.ledger.transaction import LedgerEntry, Transaction
from gateway.core.clock import DAY_MS
from gateway.events.books_records import AnyRecord, CorrectionRecord

EPOCH = date(1970, 1, 1)
LAST_DAY = 365 * 400  # counted from the epoch; beyond what an id can hold


def day_of(at_ms: int) -> date:
    """The UTC day."""
    return _day(at_ms // DAY_MS)


def period_for(at_ms: int, closed_through: date | None) -> date:
    """The record's own day or, if that is closed, the first open day."""
    day = _day(at_ms // DAY_MS)
    return day if closed_through is None or day > closed_through else closed_through + timedelta(1)


def post(record: AnyRecord, rulebook: Rulebook, period: date) -> list[Transaction]:
    """One transaction for each money fact in the record. Raises UnpostableRecord."""
    if isinstance(record, CorrectionRecord):
        correction = correction_of(record)
        lines = tuple(
            LedgerEntry(each.account, each.holder, correction.currency, each.amount) for each in correction.lines
        )
        return [Transaction(fact, period, rulebook.version, lines) for fact in facts_of(record)]
    return [Transaction(fact, period, rulebook.version, _entries(fact, rulebook)) for fact in facts_of(record)]


def _entries(fact: Fact, rulebook: Rulebook) -> tuple[LedgerEntry, ...]:
    legs = rulebook.rules.get(fact.kind)
    if legs is None:
        if fact.kind in REVERSALS:
            original = _entries(replace(fact, kind=REVERSALS[fact.kind]), rulebook)
            return tuple([replace(line, amount=-line.amount) for line in original])
        raise UnpostableRecord(f"the posting rules {rulebook.version} have no rule for {fact.kind}")
    holders = {"merchant": fact.merchant, "provider": fact.provider, "platform": ""}
    return tuple(
        [
            LedgerEntry(leg.account, holders[leg.kept_for], fact.currency, amount)
            for leg in legs
            if (amount := leg.amount * fact.amount + leg.fee * fact.fee + leg.tax * fact.tax + leg.cost * fact.cost)
        ]
    )


@functools.lru_cache(maxsize=64)
def _day(number: int) -> date:
    if not 0 <= number <= LAST_DAY:
        raise UnpostableRecord("its time is out of range")
    return EPOCH + timedelta(number)
