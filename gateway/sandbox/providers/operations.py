"""A simulator's record of one request, and how it is rendered: as an answer, as callbacks, and in the journal."""

from typing import Literal
from urllib.parse import quote, urlencode

from msgspec import Struct

from adapters.sandbox.protocol import Answer, Code, Dispute, DisputeStatus, Event
from adapters.vocabulary import Step, Submission
from gateway.core.money import format_money

Status = Literal["approved", "pending", "declined"]
CallbackMode = Literal["prompt", "early", "late", "twice", "reversed", "held", "none", "never"]
# A test card's special behaviour. With `secret`, no inquiry is answered, so only the settlement file shows the payment.
Quirk = Literal["disputed", "slow_refunds", "failing_refunds", "secret"]
ScheduledOutcome = Literal["approve", "decline", "dispute", "reject"]

# An enum's member takes as long to look up as a function does to call, and the rules name a dozen for each request.
PREPARE, AUTHORIZE, RESUME, CAPTURE = Step.PREPARE, Step.AUTHORIZE, Step.RESUME, Step.CAPTURE
VOID, REFUND, EVIDENCE, CONCEDE = Step.VOID, Step.REFUND, Step.EVIDENCE, Step.CONCEDE

JOURNALLED = frozenset({AUTHORIZE, CAPTURE, VOID, REFUND})


class Moment(Struct, frozen=True, gc=False):
    """One instant on both clocks. The sandbox can move business time ahead of real time."""

    real_ms: int
    business_ms: int


class Resubmission(Struct, frozen=True, array_like=True, gc=False):
    """What comes of sending again what the card scheme has rejected, and how long after the rejection."""

    fate: ScheduledOutcome
    after_ms: int


class SimulatedOperation(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """The current state of one request. An authorization is also called an attempt.

    It is stored by position, without the defaults at its end. So the usual fields come first, and new ones go last.
    """

    id: str
    provider: str
    step: Step
    reference: str
    payment_intent: str
    amount: int
    currency: str
    created_ms: int  # business time
    status: Status = "pending"
    captured: int = 0  # of an attempt
    parent: str | None = None  # a UPI attempt's order; for a later step, its attempt
    capture: bool = True  # whether an attempt takes the money at once
    code: Code | None = None
    callbacks: CallbackMode | None = None  # a script's, which outranks the provider's for the rest of its life
    fate: ScheduledOutcome | None = None  # what happens by itself at `due_ms`, or else at `expires_ms`
    due_ms: int | None = None  # real time
    verdict: DisputeStatus | None = None  # what evidence or a concession does to the dispute
    # An attempt's:
    voided: bool = False
    quirk: Quirk | None = None
    visit: Literal["challenge", "upi"] | None = None  # where the buyer decides it
    return_url: str | None = None
    expires_ms: int | None = None  # business time
    dispute: Dispute | None = None
    deducts_when_lost: bool = False  # its dispute takes no money until then
    # Of one that moves money:
    resubmission: Resubmission | None = None  # until that has ended
    rejected_ms: int | None = None  # by the card scheme, in business time
    hidden: bool = False  # the provider broke down half-way through it, and shows no trace of it

    @property
    def live(self) -> bool:
        """Holds or has taken the buyer's money."""
        return self.step is AUTHORIZE and self.status == "approved" and self.amount > 0 and not self.voided


def upi_link(attempt: SimulatedOperation) -> str:
    # `tr` comes first, so that the link still names its payment when pasted unescaped into another URL.
    fields = {
        "tr": attempt.id,
        "pa": f"sandbox@{attempt.provider.replace('_', '')}",
        "pn": "Tillgate Sandbox",
        "am": format_money(attempt.amount, attempt.currency).split()[0],
        "cu": attempt.currency.upper(),
    }
    return f"upi://pay?{urlencode(fields, safe='@', quote_via=quote)}"


def answer_for(operation: SimulatedOperation, public_url: str) -> Answer:
    reference, operation_id = operation.reference, operation.id
    if operation.voided:
        return Answer("declined", reference, operation_id, Code.VOIDED)
    if operation.status == "approved" and operation.step is AUTHORIZE:
        return Answer("approved", reference, operation_id, network_id=f"net_{operation_id}")
    if operation.status == "pending" and operation.visit == "challenge":
        return Answer("pending", reference, operation_id, challenge_url=f"{public_url}/challenges/{operation_id}")
    if operation.status == "pending" and operation.visit == "upi":
        return Answer("pending", reference, operation_id, upi_link=upi_link(operation))
    return Answer(operation.status, reference, operation_id, operation.code)


def callback_events(before: SimulatedOperation | None, after: SimulatedOperation, public_url: str) -> list[Event]:
    """The events that a change causes. Each id names one fact, so it is the same however often that is sent."""
    if after.step not in JOURNALLED or after.hidden:
        return []
    about = after.reference, after.amount, after.currency, after.parent if after.step is AUTHORIZE else None
    events = []
    if after.status != (before.status if before else "pending") and not after.voided:  # a void has its own event
        event_id, rejected_ms = f"evt_{after.id}_{after.status}", after.rejected_ms
        if rejected_ms is None:
            events.append(Event(event_id, *about, answer=answer_for(after, public_url)))
        elif after.status == "pending":
            events.append(Event(event_id, *about, submission=Submission(True, rejected_ms)))
        elif after.status == "approved":  # reuses the first approval's id. Like Adyen, it reports no final failure
            again = Submission(False, rejected_ms + 1)
            events.append(Event(event_id, *about, answer=answer_for(after, public_url), submission=again))
    if after.dispute and after.dispute != (before and before.dispute):
        dispute = after.dispute
        events.append(Event(f"evt_{dispute.id}_{dispute.status}_{dispute.stage}", *about, dispute=dispute))
    return events


def journal_entry(operation: SimulatedOperation) -> dict[str, object]:
    entry: dict[str, object] = {
        "provider": operation.provider,
        "operation": operation.step,
        "payment_intent": operation.payment_intent,
        "amount": operation.amount,
        "currency": operation.currency,
        "approved": operation.status == "approved",
        "status": operation.status,
        "code": operation.code,
        "reference": operation.reference,
        "provider_ref": operation.id,
        "created": operation.created_ms // 1_000,
    }
    if operation.resubmission or operation.rejected_ms:
        entry["rejected"] = operation.rejected_ms is not None
    if operation.deducts_when_lost:
        entry["deducted"] = "when_lost"
    if operation.step is not AUTHORIZE:
        return entry | {"attempt_ref": operation.parent}
    return entry | {
        "captured": operation.captured,
        "voided": operation.voided,
        "live": operation.live,
        "dispute": operation.dispute,
    }
