"""A line of a merchant's statement, which the API shows as a balance transaction.

Its id is derived from its source's id, so the payments plane can name it without asking the books.
"""

from msgspec import Struct

from gateway.core.clock import DAY_MS
from gateway.core.ids import created_ms
from gateway.events.fees import fee_and_tax
from gateway.events.objects import Dispute, Operation, State

PREFIX = "txn_"
# The facts that always make a line. Any other that changes a merchant's balance makes an adjustment.
KINDS = (
    *("payment_captured", "refund_created", "refund_failed", "dispute_opened", "dispute_won"),
    *("payout_instructed", "payout_failed", "payout_returned", "adjustment"),
)


class StatementLine(Struct, frozen=True, gc=False):
    id: str
    kind: str
    source: str  # the charge, refund, dispute or payout, or "" for an adjustment
    currency: str
    at_ms: int
    amount: int  # what the merchant gains is positive
    net: int  # the amount less the fee and the tax
    tax: int
    available_ms: int  # while it is pending, the end of its hold
    pending: bool


def line_id(source: str, *, reversal: bool = False) -> str:
    """`reversal` is for the line that gives the money back: a failed refund or payout, or a dispute that is won."""
    return PREFIX + source.rpartition("_")[2] + ("r" if reversal else "")


def expected_lines(part: Operation | Dispute, currency: str) -> list[StatementLine]:
    """The lines that a charge, refund or dispute will get when it is posted under the packaged rules."""
    began_ms = created_ms(part.id)
    if isinstance(part, Dispute):
        kinds, reversed_ms = ("dispute_opened", "dispute_won"), part.won_ms
        net, tax, is_reversed = part.amount, 0, part.status == "won"
    elif part.attempt is not None:
        kinds, reversed_ms = ("refund_created", "refund_failed"), part.moved_ms
        tax, is_reversed = part.tax_returned, part.state is State.FAILED
        net = part.amount - part.fee_returned - tax
    elif part.captured and part.terms is not None:
        fee, tax = fee_and_tax(part.captured, part.terms, part.fee_unit)
        at_ms, net = part.moved_ms or began_ms, part.captured - fee - tax
        until_ms = at_ms + (part.terms.hold_days * DAY_MS if net else 0)
        money = (part.captured, net, tax)
        return [
            StatementLine(line_id(part.id), "payment_captured", part.id, currency, at_ms, *money, until_ms, net > 0)
        ]
    else:
        return []

    def line(kind: str, sign: int, at_ms: int) -> StatementLine:
        money = (sign * part.amount, sign * net, sign * tax)
        return StatementLine(line_id(part.id, reversal=sign > 0), kind, part.id, currency, at_ms, *money, at_ms, False)

    return [line(kinds[0], -1, began_ms), *([line(kinds[1], 1, reversed_ms or began_ms)] if is_reversed else [])]
