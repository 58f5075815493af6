"""Derives the projections from the ledger's transactions, without I/O.

It deliberately shares no code with the SQL that the poster runs, so that each checks the other.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct

from gateway.books.ledger.queries.journal import PostedTransaction
from gateway.core.clock import DAY_MS
from gateway.events.statement_line import PREFIX, line_id

BalanceKey = tuple[str, str]  # a merchant and a currency

_DEBITS = frozenset({"refund_created", "dispute_opened", "payout_instructed"})
_REVERSALS = frozenset({"refund_failed", "dispute_won", "payout_failed", "payout_returned"})
_KINDS_WITH_A_LINE = _DEBITS | _REVERSALS | {"payment_captured"}


class LineRow(Struct, frozen=True, gc=False):
    """A row of the table `lines`."""

    at_ms: int
    number: int
    amount: int
    net: int
    tax: int
    available_ms: int
    cycle: int | None
    place: int
    id: str
    merchant: str
    currency: str
    kind: str
    source: str


class LineRelease(Struct, frozen=True):
    """Makes pending lines available."""

    number: int
    at_ms: int
    cycle: int
    merchant: str
    currency: str
    lines: list[str]


class ProjectionChanges(Struct, frozen=True):
    lines: list[LineRow]
    payouts: list[tuple[str, str, int, str]]  # rows of `payout_marks`
    releases: list[LineRelease]


class BalanceParts(Struct, gc=False):
    pending: int = 0
    available: int = 0
    place: int = 0  # the first of the entries that changed it


class Derivation:
    """Must be given every transaction, in order. It keeps only a few numbers for each merchant and currency."""

    def __init__(self) -> None:
        self.balances: dict[BalanceKey, BalanceParts] = defaultdict(BalanceParts)
        self._last_payout: dict[BalanceKey, int] = {}

    def add(self, transactions: Iterable[PostedTransaction]) -> ProjectionChanges:
        changes = ProjectionChanges([], [], [])
        for posted in transactions:
            fact, changed = posted.transaction.fact, _balance_changes(posted)
            account = (fact.merchant, fact.currency)
            if fact.kind in _KINDS_WITH_A_LINE:
                changes.lines.append(self._line(posted, changed.setdefault(account, BalanceParts())))
            elif fact.kind == "funds_released":
                covered = [line_id(charge) for charge in fact.covers.split()]
                changes.releases.append(LineRelease(posted.number, fact.at_ms, self._cycle(account), *account, covered))
            else:
                changes.lines.extend(adjustments := list(self._adjustments(posted, changed)))
                if fact.kind == "capture_reversed":  # no release will come for the charge, and the two cancel out
                    both = [line_id(fact.source), *(each.id for each in adjustments)]
                    changes.releases.append(
                        LineRelease(posted.number, fact.at_ms, self._cycle(account), *account, both)
                    )
            if fact.kind == "payout_instructed":
                changes.payouts.append((*account, posted.number, fact.source))
                self._last_payout[account] = posted.number
            for each, money in changed.items():
                self.balances[each].pending += money.pending
                self.balances[each].available += money.available
        return changes

    def _cycle(self, account: BalanceKey) -> int:
        return self._last_payout.get(account, 0)

    def _line(self, posted: PostedTransaction, money: BalanceParts) -> LineRow:
        fact = posted.transaction.fact
        account, sign = (fact.merchant, fact.currency), -1 if fact.kind in _DEBITS else 1
        return LineRow(
            fact.at_ms,
            posted.number,
            sign * fact.amount,
            money.pending + money.available,
            sign * fact.tax,
            fact.at_ms + (fact.hold_days * DAY_MS if money.pending else 0),
            None if money.pending else self._cycle(account),
            money.place,
            line_id(fact.source, reversal=fact.kind in _REVERSALS),
            *account,
            fact.kind,
            fact.source,
        )

    def _adjustments(self, posted: PostedTransaction, changed: dict[BalanceKey, BalanceParts]) -> Iterator[LineRow]:
        fact = posted.transaction.fact
        for account, money in changed.items():
            for side, net, cycle, place in (
                ("t", money.pending, None, -money.place),
                ("f", money.available, self._cycle(account), money.place),
            ):
                if net:
                    digits = hashlib.sha256(" ".join((fact.event_id, *account, side)).encode()).hexdigest()[:24]
                    named = (PREFIX + digits, *account, "adjustment", "")
                    yield LineRow(fact.at_ms, posted.number, net, net, 0, fact.at_ms, cycle, place, *named)


def _balance_changes(posted: PostedTransaction) -> dict[BalanceKey, BalanceParts]:
    changed: dict[BalanceKey, BalanceParts] = {}
    for place, entry in enumerate(posted.transaction.lines, 1):
        if entry.account in ("merchant_pending", "merchant_available"):
            money = changed.setdefault((entry.holder, entry.currency), BalanceParts(place=place))
            if entry.account == "merchant_pending":
                money.pending -= entry.amount
            else:
                money.available -= entry.amount
    return changed
