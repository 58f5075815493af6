"""Reads Stripe's replies, once each is shown to be about this call and this money."""

from adapters.conventions import NOT_FOUND, decoded, refused, unclear, unreadable
from adapters.interface import HttpReply
from adapters.stripe import results
from adapters.stripe.objects import UNITS, Dispute, ErrorReply, Intent, Refund, Refunds, our_metadata
from adapters.vocabulary import Call, Outcome, Result, Step

_DID_NOTHING = (400, 401, 403, 404, 429)
_REFUSAL_TYPES = ("invalid_request_error", "authentication_error", "rate_limit_error")
_WRONG_STATE = ("payment_intent_unexpected_state", "setup_intent_unexpected_state")


def read_reply(call: Call, reply: HttpReply) -> Result:
    result = _read_object(call, reply) if reply.status == 200 else _read_error(call, reply)
    return unclear("no_effect") if result.outcome is Outcome.NOT_FOUND else result


def read_inquiry(call: Call, reply: HttpReply) -> Result:
    """Even a 404 is unknown: the id came from Stripe, so it is the key that must be another account's."""
    if reply.status != 200:
        return unreadable(reply)
    if call.step is not Step.REFUND or call.provider_ref:
        return _read_object(call, reply)
    refunds = decoded(reply.body, Refunds)
    if refunds is None:
        return unreadable(reply)
    for refund in refunds.data:
        if our_metadata(refund) == call.reference:
            return _read_refund(call, refund)
    return unclear("too_many_refunds") if refunds.has_more else NOT_FOUND


def _read_object(call: Call, reply: HttpReply) -> Result:
    if call.step is Step.REFUND:
        refund = decoded(reply.body, Refund)
        return _read_refund(call, refund) if refund else unreadable(reply)
    if call.step in (Step.EVIDENCE, Step.CONCEDE):
        dispute = decoded(reply.body, Dispute)
        if dispute is None or dispute.id != call.dispute_ref:
            return unreadable(reply)
        return results.of_evidence(dispute) if call.step is Step.EVIDENCE else results.of_concession(dispute)
    intent = decoded(reply.body, Intent)
    return _read_intent(call, intent) if intent else unreadable(reply)


def _read_refund(call: Call, refund: Refund) -> Result:
    if our_metadata(refund) != call.reference:
        return unclear("other_refund")
    if UNITS.ours(refund.amount, refund.currency) != (call.amount, call.currency):
        return unclear("other_amount")
    return results.of_refund(refund)


def _read_intent(call: Call, intent: Intent) -> Result:
    is_ours = our_metadata(intent) == call.reference if call.step is Step.PREPARE else intent.id == call.prepared
    if not is_ours or intent.is_setup != (call.amount == 0):
        return unclear("other_intent")
    if call.step is Step.VOID:
        return results.of_void(intent)
    if call.step is Step.CAPTURE:
        result = results.of_capture(intent)
        received = UNITS.ours(intent.amount_received, intent.currency)
        differs = result.outcome is Outcome.APPROVED and received != (call.amount, call.currency)
        return unclear("other_amount") if differs else result
    if call.amount and UNITS.ours(intent.amount, intent.currency) != (call.amount, call.currency):
        return unclear("other_amount")
    if call.step is Step.AUTHORIZE:
        return results.of_attempt(intent, call.capture)
    fresh = intent.status == "requires_payment_method"
    return Result(Outcome.APPROVED, provider_ref=intent.id) if fresh else unclear(intent.status)


def _read_error(call: Call, reply: HttpReply) -> Result:
    body = decoded(reply.body, ErrorReply)
    if body is None:
        return unreadable(reply)
    error = body.error
    if reply.status in (400, 402):
        if error.code in _WRONG_STATE:  # something else has moved the intent, perhaps to where we wanted it
            intent = error.payment_intent or error.setup_intent
            return _read_intent(call, intent) if intent and call.step is not Step.REFUND else unclear(error.code)
        if decline := results.of_decline(error, call.prepared if call.step is Step.AUTHORIZE else None):
            return decline
    code = error.decline_code or error.code or f"http_{reply.status}"
    return refused(code) if reply.status in _DID_NOTHING and error.type in _REFUSAL_TYPES else unreadable(reply, code)
