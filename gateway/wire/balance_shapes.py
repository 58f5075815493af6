"""A balance and a balance transaction as Stripe's SDKs expect them, and the filters for listing transactions."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from gateway.events.statement_line import StatementLine
from gateway.wire.amounts import render_amount
from gateway.wire.params import Id, Paging

Type = Literal["charge", "refund", "refund_failure", "adjustment", "payout", "payout_failure"]

# Each kind of line's `type`, `reporting_category` and `description`.
NAMES: Mapping[str, tuple[Type, str, str]] = {
    "payment_captured": ("charge", "charge", "Payment"),
    "refund_created": ("refund", "refund", "Refund"),
    "refund_failed": ("refund_failure", "refund_failure", "Refund that failed"),
    "dispute_opened": ("adjustment", "dispute", "Dispute"),
    "dispute_won": ("adjustment", "dispute_reversal", "Dispute that was won"),
    "payout_instructed": ("payout", "payout", "Payout"),
    "payout_failed": ("payout_failure", "payout_reversal", "Payout that failed"),
    "payout_returned": ("payout_failure", "payout_reversal", "Payout that the bank returned"),
    "adjustment": ("adjustment", "other_adjustment", "Adjustment"),
}


class BalanceTransactionList(Paging, frozen=True, kw_only=True):
    currency: Id | None = None
    payout: Id | None = None
    source: Id | None = None
    type: Id | None = None  # Stripe has many more, and here there are no transactions of those


class Funds(Struct, gc=False):
    amount: int
    currency: str


class Balance(Struct, tag_field="object", tag="balance"):
    available: list[Funds]
    pending: list[Funds]
    livemode: bool


def render_balance(funds: Sequence[tuple[str, int, int]], livemode: bool) -> Balance:
    """From each currency with its available and its pending amount."""
    return Balance(
        [Funds(render_amount(available, currency), currency) for currency, available, _ in funds],
        [Funds(render_amount(pending, currency), currency) for currency, _, pending in funds],
        livemode,
    )


class FeeDetail(Struct, gc=False):
    amount: int
    currency: str
    type: Literal["stripe_fee", "tax"]
    description: str
    application: None = None


class BalanceTransaction(Struct, kw_only=True, tag_field="object", tag="balance_transaction"):
    id: str
    created: int
    available_on: int
    status: Literal["pending", "available"]
    type: Type
    reporting_category: str
    description: str
    source: str | None
    currency: str
    amount: int
    fee: int
    fee_details: list[FeeDetail]
    net: int
    balance_type: Literal["payments"] = "payments"
    exchange_rate: None = None


def render_balance_transaction(line: StatementLine) -> BalanceTransaction:
    currency = line.currency
    # Fees are differences, so that the parts sum to the whole even where the wire has fewer digits than the books.
    amount, untaxed, net = (render_amount(each, currency) for each in (line.amount, line.net + line.tax, line.net))
    fees = (
        FeeDetail(amount - untaxed, currency, "stripe_fee", "Processing fee"),
        FeeDetail(untaxed - net, currency, "tax", "Tax on the fee"),
    )
    type, category, description = NAMES[line.kind]
    return BalanceTransaction(
        id=line.id,
        created=line.at_ms // 1_000,
        available_on=line.available_ms // 1_000,
        status="pending" if line.pending else "available",
        type=type,
        reporting_category=category,
        description=description,
        source=line.source or None,
        currency=currency,
        amount=amount,
        fee=amount - net,
        fee_details=[each for each in fees if each.amount],
        net=net,
    )
