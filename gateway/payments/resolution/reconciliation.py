"""The settlement matcher's door into the lifecycle. It can close what is pending, and can reopen nothing."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from adapters.vocabulary import Notice, Outcome, Reason, Result
from gateway.core.errors import Refusal, Unavailable
from gateway.events.records import Payment, Source
from gateway.payments.lifecycle import Cause
from gateway.payments.plane import Plane
from gateway.payments.rules import outcomes

Verdict = Literal["applied", "already_so", "contradicted", "unmatched", "try_again"]
Text = Annotated[str, Meta(min_length=1, max_length=255, pattern=r"^[ -~]*$")]

MAX_TRANSITIONS = 1_000


class Transition(Struct, frozen=True, forbid_unknown_fields=True):
    provider: Text
    reference: Text  # our operation's id
    paid: bool
    amount: int
    currency: Text
    evidence: Text  # names the settlement line, or the files from which it is absent
    provider_ref: Text | None = None


async def apply_transition(plane: Plane, transition: Transition) -> Verdict:
    """Only `applied` changes anything, so running a file again leaves no trace."""
    result = Result(Outcome.APPROVED, provider_ref=transition.provider_ref)
    if not transition.paid:
        result = Result(Outcome.HARD_DECLINE, Reason.PROCESSING_ERROR, raw_code="absent_from_settlement")
    notice = Notice(transition.evidence, result=result, amount=transition.amount, currency=transition.currency)
    verdict: Verdict = "unmatched"

    def decide(payment: Payment, cause: Cause) -> Payment:
        nonlocal verdict
        if not any(o.id == transition.reference and o.provider == transition.provider for o in payment.operations):
            return payment
        if outcomes.is_in_flight(payment.operation(transition.reference), cause.real_ms):
            verdict = "try_again"
            return payment
        heard = outcomes.hear_notice(payment, transition.reference, notice, cause, plane.limits)
        if heard.operation(transition.reference).state is not payment.operation(transition.reference).state:
            verdict = "applied"
            return heard
        verdict = "contradicted" if heard.note else "already_so"
        return payment

    try:
        if found := await plane.locate(transition.reference):
            await plane.change(*found, plane.cause(Source.RECONCILIATION, evidence=transition.evidence), decide)
    except (Unavailable, Refusal):
        return "try_again"
    return verdict
