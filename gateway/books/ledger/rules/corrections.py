"""Validates a manual correction. It lists its own entries, so these checks take the place of a posting rule."""

from collections.abc import Iterator

from gateway.books.ledger.chart_of_accounts import CHART, full_account_name
from gateway.core.money import EXPONENTS, format_money
from gateway.events.approvals import Correction

FACT_KIND = "correction"
ADJUSTMENT = "books.adjustment"
RESOLUTION = "books.break_resolution"
OPENING_BALANCE = "books.opening_balance"
TOP_UP = "books.top_up"
SWEEP = "books.sweep"
KINDS = (ADJUSTMENT, RESOLUTION, OPENING_BALANCE, TOP_UP, SWEEP)

# The account debited and the account credited by each kind that moves cash at the bank.
CASH_KINDS = {
    OPENING_BALANCE: ("client_bank", "equity"),
    TOP_UP: ("client_bank", "equity"),
    SWEEP: ("operating_bank", "client_bank"),
}

MAX_LINES = 1_000  # more than an approver can really check
MAX_AMOUNT = 10**15  # minor units: far above any payment, and far enough below 2**63 for any rule's sums


def total_debits(correction: Correction) -> int:
    return sum(line.amount for line in correction.lines if line.amount > 0)


def merchant_of(correction: Correction) -> str:
    """The merchant whose accounts it touches, or an empty string if there are none or several."""
    merchants = {line.holder for line in correction.lines if CHART[line.account].kept_for == "merchant"}
    return merchants.pop() if len(merchants) == 1 else ""


def find_problems(kind: str, correction: Correction) -> list[str]:
    """A message for each rule that the correction breaks."""
    if kind not in KINDS:
        return [f"{kind} is not a kind of correction."]
    if correction.currency not in EXPONENTS:
        return [f"{correction.currency!r} is not a currency."]
    if len(correction.lines) > MAX_LINES:
        return [f"A correction has at most {MAX_LINES} lines. Make several."]
    return list(_line_problems(correction)) or list(_kind_problems(kind, correction))


def _line_problems(correction: Correction) -> Iterator[str]:
    seen = set()
    for line in correction.lines:
        name, account = full_account_name(line.account, line.holder), CHART.get(line.account)
        if account is None:
            yield f"{line.account} is not an account. The accounts are {', '.join(CHART)}."
        elif line.account == "merchant_receivable":
            yield "merchant_receivable is only how a debt is shown. Use merchant_available."
        elif account.kept_for == "platform" and line.holder:
            yield f"{line.account} is the platform's own. Leave out :{line.holder}."
        elif account.kept_for != "platform" and not line.holder:
            yield f"{line.account} is kept for each {account.kept_for}. Say whose, as {line.account}:ID."
        elif not line.amount:
            yield f"The amount for {name} must be above zero."
        elif name in seen:
            yield f"{name} is named twice. Give it one amount."
        seen.add(name)
    if excess := sum(line.amount for line in correction.lines):
        more, less = ("debits", "credits") if excess > 0 else ("credits", "debits")
        yield f"The {more} exceed the {less} by {format_money(abs(excess), correction.currency)}."


def _kind_problems(kind: str, correction: Correction) -> Iterator[str]:
    debited = tuple(line.account for line in correction.lines if line.amount > 0)
    credited = tuple(line.account for line in correction.lines if line.amount < 0)
    cleared = sum(line.amount for line in correction.lines if line.account == "break")
    if (kind == RESOLUTION) != (correction.clears is not None):
        yield "A break's resolution names its break, and no other correction names one."
    elif cleared != (correction.clears.amount if correction.clears else 0):
        yield "The break account changes only by a break's whole amount, in its resolution. See `breaks resolve`."
    if total_debits(correction) > MAX_AMOUNT:
        yield f"A correction moves at most {MAX_AMOUNT} minor units."
    if not correction.lines and kind != RESOLUTION:
        yield "It needs a debit and a credit."
    elif kind in CASH_KINDS and debited + credited != CASH_KINDS[kind]:
        yield "It must debit {} and credit {}, and nothing else.".format(*CASH_KINDS[kind])
    elif kind != SWEEP and "operating_bank" in debited and "client_bank" in credited:
        yield "Only a sweep moves money from client_bank to operating_bank. See `corrections sweep`."
