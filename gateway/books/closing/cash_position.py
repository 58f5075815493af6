"""The cash position in each currency, and the rules of the proof, as pure functions.

The books are proved if yesterday is closed, the trial balance sums to zero, and in each currency the ledger's cash
agrees with a statement that covers the closed day and is enough to pay what merchants are owed.
"""

from collections.abc import Mapping, Sequence
from datetime import date, timedelta

from msgspec import Struct

from gateway.core.money import format_money

MAX_CURRENCIES_NAMED = 5  # in one reason. A sandbox has an account in every currency


class CashPosition(Struct, frozen=True, kw_only=True):
    """All in minor units of `currency`."""

    currency: str
    ledger: int = 0  # client cash, by the books
    bank: int | None = None  # and by the bank's latest statement
    through: date | None = None  # the last day that this statement covers whole
    leaving: int = 0  # approved outflows that are posted, and not yet due on a statement
    arriving: int = 0  # the same, for inflows
    available: int = 0  # owed to merchants now. Negative balances are not netted against the others
    in_transit: int = 0  # payouts that the bank has not yet debited
    tolerance: int = 0
    unbalanced: int = 0  # the sum of every account, which should be zero
    waiting: str = ""  # why a later statement could not be imported

    @property
    def difference(self) -> int:
        """The books' cash as at the statement, less the bank's."""
        return self.ledger + self.leaving - self.arriving - (self.bank or 0)

    @property
    def cash(self) -> int:
        """The client cash that both the ledger and the bank show, less what is leaving or has yet to arrive."""
        return min(self.ledger - self.arriving, (self.bank or 0) - self.leaving)

    @property
    def payable(self) -> int:
        """The most that new payouts may take."""
        return max(0, self.cash - self.in_transit)

    @property
    def is_idle(self) -> bool:
        return not any((self.ledger, self.bank, self.available, self.in_transit, self.unbalanced, self.waiting))


class Proof(Struct, frozen=True):
    proved: bool
    closed_through: date | None
    reasons: list[str]  # why not, in plain words
    positions: list[CashPosition]  # of the currencies that hold or owe anything
    statement: int = 0  # the number of the last statement that had been imported

    @property
    def payable(self) -> dict[str, int]:
        return {each.currency: each.payable for each in self.positions} if self.proved else {}


def evaluate_proof(
    positions: Sequence[CashPosition], accounts: Mapping[str, str], closed: date | None, today: date, statement: int = 0
) -> Proof:
    """`positions` has every currency that has a client account or an entry."""
    reasons = []
    if closed is None or closed < today - timedelta(1):
        reasons.append(f"{today - timedelta(1)} is over and not closed. Run `tillgate books close`.")
    late: dict[date | None, list[CashPosition]] = {}
    for each in positions:
        if each.unbalanced:
            reasons.append(f"The trial balance is out by {format_money(each.unbalanced, each.currency)}.")
        if each.currency not in accounts:
            if not each.is_idle:
                reasons.append(f"The books hold or owe {each.currency.upper()}, which has no client account in [bank].")
        elif each.waiting:
            reasons.append(each.waiting)
        elif each.through is None or (closed is not None and each.through < closed):
            late.setdefault(each.through, []).append(each)
        else:
            reasons += _cash_faults(each)
    reasons += [_describe_late_statements(group, through, closed, len(accounts)) for through, group in late.items()]
    return Proof(not reasons, closed, reasons, [each for each in positions if not each.is_idle], statement)


def _cash_faults(position: CashPosition) -> list[str]:
    def money(amount: int) -> str:
        return format_money(amount, position.currency)

    faults, bank, owed = [], position.bank or 0, position.available + position.in_transit
    if abs(position.difference) > position.tolerance:
        faults.append(
            f"The books show {money(bank + position.difference)} of client cash and the bank shows {money(bank)}. "
            f"They differ by {money(abs(position.difference))}, and the tolerance is {money(position.tolerance)}."
        )
    if position.cash < owed:
        faults.append(
            f"Client cash of {money(position.cash)} does not cover {money(position.available)} available to merchants "
            f"and {money(position.in_transit)} in transit. It needs a top-up of {money(owed - position.cash)}: "
            "pay that in, record it with `tillgate corrections top-up`, and import the statement that shows it."
        )
    return faults


def _describe_late_statements(
    positions: Sequence[CashPosition], through: date | None, closed: date | None, accounts: int
) -> str:
    names = [each.currency.upper() for each in sorted(positions, key=lambda each: each.is_idle)]
    listed, more = ", ".join(names[:MAX_CURRENCIES_NAMED]), len(names) - MAX_CURRENCIES_NAMED
    which = "any client account" if len(names) == accounts > 1 else listed + (f" and {more} more" if more > 0 else "")
    latest = f"The latest covers {through}" if through else "None has been imported"
    return f"No bank statement covers {closed or 'yesterday'} for {which}. {latest}. Use `tillgate bank import`."
