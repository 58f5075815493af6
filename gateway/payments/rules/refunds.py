"""Refunds and their reversals. A refund counts against the captured amount until it is known to have failed."""

from msgspec import UNSET
from msgspec.structs import replace

from adapters.interface import Capabilities
from adapters.vocabulary import Result, Step
from gateway.core.errors import Refusal
from gateway.core.money import format_money
from gateway.core.params import invalid
from gateway.core.settings import Payments as Limits
from gateway.events.fees import fee_and_tax_to_return
from gateway.events.objects import Operation, State
from gateway.events.records import Payment, Signal
from gateway.payments.lifecycle import Cause, move, require
from gateway.payments.rules.operations import PRESUMED, begin_modification, latest_attempt, with_result
from gateway.wire import params as wire
from gateway.wire.amounts import read_amount


def check_refundable(payment: Payment) -> None:
    require(payment, Signal.REFUND_STARTED, "refund")


def start(payment: Payment, params: wire.RefundCreate, capabilities: Capabilities, cause: Cause) -> Payment:
    attempt = latest_attempt(payment)
    if params.charge not in (UNSET, attempt.id):
        raise Refusal("charge_not_refundable", "This charge took no money, so there is none to refund.", param="charge")
    if params.currency and params.currency.lower() != attempt.currency:
        raise invalid("currency", f"the charge's own, {attempt.currency}, or left out")
    if params.customer not in (None, attempt.customer):
        raise invalid("customer", "the charge's own, or left out")
    if any(dispute.status != "won" for dispute in payment.disputes):
        raise Refusal("charge_disputed", f"Charge {attempt.id} has been charged back, and cannot be refunded too.")
    left = max(attempt.captured - attempt.refunded - _paid_after_all(payment), 0)
    amount = left if params.amount is UNSET else read_amount(params.amount, attempt.currency)
    if not left:
        raise Refusal("charge_already_refunded", f"Charge {attempt.id} has already been refunded.")
    if amount > left:
        asked, rest = format_money(amount, attempt.currency), format_money(left, attempt.currency)
        raise Refusal("amount_too_large", f"The refund of {asked} is more than the {rest} left.", param="amount")
    metadata = wire.merge_metadata({}, params.metadata)
    refund = begin_modification(
        payment, Step.REFUND, amount, capabilities, cause, motive=params.reason, metadata=metadata
    )
    fee, tax = fee_and_tax_to_return(attempt, payment.operations, amount)
    refund = replace(refund, fee_returned=fee, tax_returned=tax)
    return move(payment, Signal.REFUND_STARTED, cause, replace(attempt, refunded=attempt.refunded + amount), refund)


def _paid_after_all(payment: Payment) -> int:
    """The sum of refunds that we presumed failed and the provider then approved. It must not be refunded again."""
    contradicted = map(payment.operation, payment.intent.doubly_answered)
    return sum(each.amount for each in contradicted if each.kind is Step.REFUND and each.raw_code in PRESUMED)


def describe(payment: Payment, refund_id: str, params: wire.Annotating, cause: Cause) -> Payment:
    refund = payment.operation(refund_id)
    described = replace(refund, metadata=wire.merge_metadata(refund.metadata, params.metadata))
    return move(payment, Signal.REFUND_DESCRIBED, cause, described)


def refunded(payment: Payment, refund: Operation, result: Result, cause: Cause, _limits: Limits) -> Payment:
    return move(payment, Signal.REFUNDED, cause, with_result(refund, State.SUCCEEDED, result))


def failed(payment: Payment, refund: Operation, result: Result, cause: Cause, _limits: Limits) -> Payment:
    """Frees the refund's amount. If the refund had succeeded, this is a refund reversal."""
    attempt = latest_attempt(payment)
    return move(
        payment,
        Signal.REFUND_REVERSED if refund.state is State.SUCCEEDED else Signal.REFUND_FAILED,
        cause,
        replace(attempt, refunded=attempt.refunded - refund.amount),
        with_result(refund, State.FAILED, result, moved_ms=cause.at_ms),
    )
