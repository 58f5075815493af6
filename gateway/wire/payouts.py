"""A payout as Stripe's SDKs expect it. The api and the webhooks render it here, so they cannot differ."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from gateway.core.ids import created_ms
from gateway.events import books_records
from gateway.events.statement_line import line_id
from gateway.wire.amounts import render_amount
from gateway.wire.params import Expanding, Id, Line, Paging, Span, Time
from gateway.wire.shapes import Shape

# ISO 20022's reasons for a rejection or a return, each with Stripe's failure code and what it means.
_FAILURES: Mapping[str, tuple[str, str]] = {
    **dict.fromkeys(("AC01", "AC03"), ("invalid_account_number", "The bank does not know this account number.")),
    "AC04": ("account_closed", "The bank account has been closed."),
    "AC06": ("account_frozen", "The bank account is blocked."),
    "AC14": ("incorrect_account_type", "The bank account is not of a type that can take this payment."),
    "AG01": ("bank_account_restricted", "The bank account does not allow this kind of payment."),
    **dict.fromkeys(("AM03", "AC11"), ("invalid_currency", "The bank account cannot take this currency.")),
    "BE01": ("incorrect_account_holder_name", "The name is not that of the account's holder."),
    "BE04": ("incorrect_account_holder_address", "The holder's address is missing or wrong."),
    "MS02": ("declined", "The account's holder refused the payment."),
    **dict.fromkeys(("RC01", "RC04"), ("no_account", "The bank's identifier is wrong.")),
}
_OTHER_FAILURE = ("could_not_process", "The bank could not process this payout.")


class PayoutList(Paging, frozen=True, kw_only=True):
    status: Literal["pending", "in_transit", "paid", "failed", "canceled"] | None = None
    arrival_date: Time | Span | None = None
    destination: Id | None = None


class PayoutCreate(Expanding, frozen=True, kw_only=True):
    """What Stripe takes, so that the answer is the reason for the refusal and not an unknown parameter."""

    amount: int | None = None
    currency: Line | None = None
    description: Line | None = None
    destination: Line | None = None
    metadata: dict[str, Line | None] | None = None
    method: Line | None = None
    source_type: Line | None = None
    statement_descriptor: Line | None = None


class TraceId(Struct, gc=False):
    value: str
    status: Literal["supported"]


class Payout(Shape, kw_only=True, tag="payout"):
    amount: int
    currency: str
    status: books_records.PayoutStatus
    arrival_date: int
    destination: str
    balance_transaction: str
    failure_balance_transaction: str | None
    failure_code: str | None
    failure_message: str | None
    trace_id: TraceId
    automatic: Literal[True] = True
    description: str = "Scheduled payout"
    method: Literal["standard"] = "standard"
    reconciliation_status: Literal["completed"] = "completed"
    source_type: Literal["card"] = "card"
    type: Literal["bank_account"] = "bank_account"
    application_fee: None = None
    application_fee_amount: None = None
    original_payout: None = None
    payout_method: None = None
    reversed_by: None = None
    statement_descriptor: None = None


def render_payout(payout: books_records.Payout, livemode: bool) -> Payout:
    code = message = None
    if payout.status == "failed":
        code, message = _FAILURES.get(payout.failure_code, _OTHER_FAILURE)
        if said := f"{payout.failure_code} {payout.failure_reason}".strip():
            message = f"{message} The bank said: {said}"
    is_restored = payout.status in ("failed", "canceled")
    return Payout(
        id=payout.id,
        created=created_ms(payout.id) // 1_000,
        livemode=livemode,
        metadata={},
        amount=render_amount(payout.amount, payout.currency),
        currency=payout.currency,
        status=payout.status,
        arrival_date=payout.arrival_s,
        destination=payout.destination,
        balance_transaction=line_id(payout.id),
        failure_balance_transaction=line_id(payout.id, reversal=True) if is_restored else None,
        failure_code=code,
        failure_message=message,
        trace_id=TraceId(payout.key, "supported"),
    )
