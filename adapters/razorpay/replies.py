"""Reads Razorpay's replies, once each is shown to be about this call and this money."""

from collections.abc import Mapping

from adapters.conventions import NOT_FOUND, decoded, hard_decline, refused, unclear, unreadable, upi_link
from adapters.interface import HttpReply
from adapters.razorpay.objects import (
    PAGE_REFUNDS,
    Collection,
    CreatedPayment,
    Dispute,
    ErrorReply,
    ErrorSubject,
    Order,
    Payment,
    Refund,
)
from adapters.vocabulary import Call, Outcome, Reason, Result, Step

_DID_NOTHING = (400, 401, 403, 429)
_NO_REASON = (None, "NA", "input_validation_failed")

# These end a payment only when creating it fails, for then the buyer never gets a link to pay.
_SOFT: Mapping[str, tuple[Reason, bool]] = {
    # reason: ours, and whether another provider might do better
    "gateway_technical_error": (Reason.PROCESSING_ERROR, True),
    "bank_not_available": (Reason.ISSUER_NOT_AVAILABLE, True),
    "bank_technical_error": (Reason.TRY_AGAIN_LATER, False),
}
_HARD = {
    "payment_declined": Reason.GENERIC_DECLINE,
    "insufficient_funds": Reason.INSUFFICIENT_FUNDS,
    "payment_risk_check_failed": Reason.FRAUDULENT,
    "transaction_limit_exceeded": Reason.TRANSACTION_NOT_ALLOWED,
}


def read_reply(call: Call, reply: HttpReply) -> Result:
    if reply.status != 200:
        return _read_error(call, reply)
    if call.step is Step.PREPARE:
        order = decoded(reply.body, Order)
        if order and (order.receipt, order.status, order.money) == (call.reference, "created", _money(call)):
            return Result(Outcome.APPROVED, provider_ref=order.id)
    elif call.step is Step.AUTHORIZE:
        started = decoded(reply.body, CreatedPayment)
        if started and (action := upi_link(started.link)):
            return Result(Outcome.PENDING, provider_ref=started.razorpay_payment_id, action=action)
    elif (result := _read_entity(call, reply)) is not NOT_FOUND:
        return result
    return unreadable(reply)


def read_inquiry(call: Call, reply: HttpReply) -> Result:
    if reply.status != 200:
        return unreadable(reply)
    if call.step is Step.AUTHORIZE:
        payments = decoded(reply.body, Collection[Payment])
        return _read_payments(call, payments.items) if payments else unreadable(reply)
    if call.step is not Step.REFUND or call.provider_ref:
        return _read_entity(call, reply)
    refunds = decoded(reply.body, Collection[Refund])
    if refunds is None:
        return unreadable(reply)
    for refund in refunds.items:
        if refund.receipt == call.reference:
            return _read_refund(call, refund)
    return unclear("too_many_refunds") if len(refunds.items) >= PAGE_REFUNDS else NOT_FOUND


def _money(call: Call) -> tuple[int, str]:
    return call.amount, call.currency


def _read_payments(call: Call, payments: list[Payment]) -> Result:
    if any(payment.order_id != call.prepared for payment in payments):
        return unclear("other_order")
    alive = [payment for payment in payments if not payment.is_unpaid]
    if not alive:  # failed is as good as absent: it means unpaid only once the finality window has passed
        return NOT_FOUND
    payment = max(alive, key=lambda each: each.is_paid)
    return payment.result() if payment.money == _money(call) else unclear("other_amount")


def _read_entity(call: Call, reply: HttpReply) -> Result:
    if call.step is Step.REFUND:
        refund = decoded(reply.body, Refund)
        return _read_refund(call, refund) if refund else unreadable(reply)
    dispute = decoded(reply.body, Dispute)
    if dispute is None or dispute.id != call.dispute_ref:
        return unreadable(reply)
    match dispute.status:
        case "lost":
            return Result(Outcome.APPROVED, provider_ref=dispute.id)
        case "won" | "closed":
            return hard_decline(Reason.PROVIDER_REFUSED, dispute.status)
        case "open" | "under_review":
            return NOT_FOUND
    return unclear(dispute.status)


def _read_refund(call: Call, refund: Refund) -> Result:
    if refund.receipt != call.reference:
        return unclear("other_refund")
    return refund.result() if refund.money == _money(call) else unclear("other_amount")


def _read_error(call: Call, reply: HttpReply) -> Result:
    body = decoded(reply.body, ErrorReply)
    if body is None or reply.status not in _DID_NOTHING:
        # Whatever Razorpay makes of a payment later, the buyer has no link to pay it by.
        return unclear(f"http_{reply.status}") if call.step is Step.AUTHORIZE else unreadable(reply)
    error = body.error
    payment_id = error.metadata.payment_id if isinstance(error.metadata, ErrorSubject) else None
    if call.step is Step.AUTHORIZE:
        if error.reason and error.reason in _SOFT:
            reason, blames_provider = _SOFT[error.reason]
            return Result(Outcome.SOFT_DECLINE, reason, error.reason, payment_id, blames_provider)
        if error.reason and error.reason in _HARD:
            return hard_decline(_HARD[error.reason], error.reason, payment_id)
        if payment_id is not None:  # it exists, so this was no mere refusal of our request
            return unclear(error.reason or error.code)
    if reply.status != 400 or (error.code == "BAD_REQUEST_ERROR" and error.reason in _NO_REASON):
        return refused(f"http_{reply.status}")
    return unclear(error.reason or error.code)
