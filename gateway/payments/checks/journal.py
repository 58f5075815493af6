"""Compares a payment with the simulated providers' journal. An open operation may have any outcome there."""

from collections.abc import Iterator, Mapping, Sequence, Set

from msgspec import Struct

from adapters.vocabulary import Outcome, Step
from gateway.core.findings import Finding
from gateway.events.objects import OPEN_STATES, Operation, State, Status
from gateway.events.records import Payment

# Reversals that the provider knows of first. They are no fault while its callback is still on the way.
REFUND_REVERSED, CAPTURE_REJECTED = AWAITING_CALLBACK = ("refund_reversed", "capture_rejected")


class SimulatorEntry(Struct, frozen=True, gc=False):
    provider: str
    operation: Step
    payment_intent: str
    amount: int
    currency: str
    approved: bool
    reference: str
    captured: int = 0
    voided: bool = False
    live: bool = False
    rejected: bool = False


def agrees_with_journal(
    payment: Payment, entries: Sequence[SimulatorEntry], simulators: Mapping[str, str]
) -> Iterator[Finding]:
    """`simulators` maps each provider that writes this journal to the name under which it does."""
    intent_id = payment.intent.id
    if len(live := [entry.reference for entry in entries if entry.live]) > 1:
        yield Finding("double_charge", intent_id, f"the providers hold {len(live)} live charges: {', '.join(live)}")
    captured = sum(entry.captured for entry in entries)
    refunded = sum(entry.amount for entry in entries if entry.operation is Step.REFUND and entry.approved)
    if refunded > captured:
        yield Finding("over_refunded", intent_id, f"the providers captured {captured} and refunded {refunded}")
    by_reference: dict[str, list[SimulatorEntry]] = {}
    for entry in entries:
        by_reference.setdefault(entry.reference, []).append(entry)
    released = {entry.reference for entry in entries if entry.operation is Step.VOID and entry.approved}
    for operation in payment.operations:
        own = by_reference.pop(operation.id, [])
        if len(own) > 1:
            yield Finding("sent_twice", intent_id, f"{operation.id} reached its provider {len(own)} times")
        if operation.provider in simulators:
            best = max(own, key=lambda each: each.approved, default=None)
            yield from _compare(payment, operation, best, simulators[operation.provider], released)
    for reference, (stray, *_) in by_reference.items():
        detail = f"{stray.provider} received {stray.operation} {reference}, which the gateway never recorded"
        yield Finding("unrecorded_operation", intent_id, detail)


def _compare(
    payment: Payment, operation: Operation, entry: SimulatorEntry | None, simulator: str, released: Set[str]
) -> Iterator[Finding]:
    """`released` has the ids of the voids that the providers approved."""
    intent_id, named = payment.intent.id, f"{operation.kind} {operation.id}"
    if entry is not None:
        # Saving a card has no currency here, though a provider must be given one.
        currency = entry.currency if payment.intent.is_setup else operation.currency
        theirs = entry.operation, entry.amount, entry.currency, entry.provider
        if theirs != (operation.kind, operation.amount, currency, simulator):
            detail = f"{named} is in the journal as {entry.operation} of {entry.amount} {entry.currency}"
            yield Finding("journal_differs", intent_id, f"{detail} at {entry.provider}")
    # A void is checked through its attempt, since a decline ends the void whether or not the void ever arrived.
    if operation.state in OPEN_STATES or operation.kind not in (Step.AUTHORIZE, Step.CAPTURE, Step.REFUND):
        return
    if operation.state is State.FAILED:
        has_money = entry and (entry.live if operation.kind is Step.AUTHORIZE else entry.approved)
        if entry and has_money and (entry.captured or not _was_left_to_expire(payment, operation)):
            detail = f"{named} failed, yet {entry.provider} approved it for {entry.amount} {entry.currency}"
            yield Finding("money_after_the_end", intent_id, detail)
    elif entry is None or not entry.approved:
        rule = "not_approved"
        if entry and operation.kind is Step.REFUND:
            rule = REFUND_REVERSED
        elif entry and entry.rejected:
            rule = CAPTURE_REJECTED
        yield Finding(rule, intent_id, f"{named} succeeded, and the journal has no approval of it")
    elif operation.kind is Step.AUTHORIZE:
        yield from _compare_hold(payment, operation, entry, released)


def _captures_and_voids(payment: Payment, attempt: Operation) -> list[Operation]:
    own = [each for each in payment.operations if each.attempt == attempt.id]
    return [each for each in own if each.kind in (Step.CAPTURE, Step.VOID)]


def _was_left_to_expire(payment: Payment, attempt: Operation) -> bool:
    """Whether a timer ended an authorization that was neither declined nor voided. It expires at the issuer."""
    intent = payment.intent
    is_hold = attempt.id == intent.attempt and intent.capture_method == "manual" and intent.status is Status.CANCELED
    voided = any(
        each.kind is Step.VOID and each.state is State.SUCCEEDED for each in _captures_and_voids(payment, attempt)
    )
    return is_hold and attempt.raw_code is None and not voided


def _was_executed(void: Operation, released: Set[str]) -> bool:
    """The gateway claims nothing about a void that expired unanswered, so the journal is believed on that one."""
    unanswered = void.outcome in (Outcome.UNKNOWN, Outcome.PENDING)
    return void.state is State.SUCCEEDED or (unanswered and void.id in released)


def _compare_hold(payment: Payment, attempt: Operation, entry: SimulatorEntry, released: Set[str]) -> Iterator[Finding]:
    later = _captures_and_voids(payment, attempt)
    if any(each.state in OPEN_STATES for each in later):
        return
    voided = any(each.kind is Step.VOID and _was_executed(each, released) for each in later)
    if (entry.captured, entry.voided) != (attempt.captured, voided):
        ours, theirs = _hold(attempt.captured, voided), _hold(entry.captured, entry.voided)
        yield Finding("journal_differs", payment.intent.id, f"{attempt.id} is {ours} here, and {theirs} in the journal")


def _hold(captured: int, voided: bool) -> str:
    return f"{'voided' if voided else 'standing'} with {captured} captured"
