"""Applies a provider's result to an operation, whether it came by reply, callback, inquiry or settlement file.

Only an open operation takes an outcome, and an intent has at most one live attempt. So a result that is late,
duplicated or out of order cannot move the intent. The exceptions are reversals: a refund that fails after it had
succeeded, and a capture or refund that the card scheme rejects (`resubmissions.py`).
"""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from adapters.interface import Capabilities
from adapters.vocabulary import Notice, Outcome, Reason, Result, Step, Submission, not_sent, unknown
from gateway.core.settings import Payments as Limits
from gateway.events.objects import OPEN_STATES, Operation, State
from gateway.events.records import Payment, Signal, Source, with_part
from gateway.payments.lifecycle import Cause, allows, ignore, move
from gateway.payments.rules import attempts, captures, disputes, expiry, refunds, resubmissions, voids
from gateway.payments.rules.operations import (
    MOVE_MONEY,
    NOT_FOUND,
    NOT_IN_FILES,
    NOT_RESUBMITTED,
    ROLL_FORWARD_S,
    SENDER_LOST,
    final_at_ms,
    may_roll_forward,
    takes_or_returns_money,
    with_result,
)

OutcomeRule = Callable[[Payment, Operation, Result, Cause, Limits], Payment]

# Past its deadline, the sender has this long to commit the reply before the call counts as lost.
SENDER_GRACE_MS = 1_500

_ENDINGS: Mapping[Step, tuple[OutcomeRule, OutcomeRule]] = {
    # kind: when approved, when declined
    Step.AUTHORIZE: (attempts.approved, attempts.declined),
    Step.CAPTURE: (captures.captured, captures.capture_failed),
    Step.VOID: (voids.voided, voids.void_failed),
    Step.REFUND: (refunds.refunded, refunds.failed),
    Step.EVIDENCE: (disputes.answered, disputes.answer_failed),
    Step.CONCEDE: (disputes.answered, disputes.answer_failed),
}
_RESUBMITTED_ENDINGS: Mapping[Step, tuple[OutcomeRule, OutcomeRule]] = {
    **dict.fromkeys((Step.AUTHORIZE, Step.CAPTURE), (resubmissions.recaptured, resubmissions.capture_reversed)),
    Step.REFUND: _ENDINGS[Step.REFUND],
}
_APPROVED = Result(Outcome.APPROVED)
_DECIDED = {
    Outcome.APPROVED: State.SUCCEEDED,
    Outcome.SOFT_DECLINE: State.FAILED,
    Outcome.HARD_DECLINE: State.FAILED,
}


def is_in_flight(operation: Operation, real_ms: int) -> bool:
    return operation.state is State.SENDING and real_ms < operation.deadline_real_ms + SENDER_GRACE_MS


def apply_result(payment: Payment, operation_id: str, result: Result, cause: Cause, limits: Limits) -> Payment:
    """Returns `payment` itself if `result` says nothing new."""
    operation = payment.operation(operation_id)
    decided = _DECIDED.get(result.outcome)
    if operation.state not in OPEN_STATES:
        return _apply_late_result(payment, operation, decided, result, cause, limits)
    if operation.resubmitting:
        # A reply or a callback that gives no time may be the first approval, come late.
        is_stale = decided is State.SUCCEEDED and cause.source in (Source.RESPONSE, Source.CALLBACK)
        if decided is None or is_stale:
            return _record_references(payment, operation, result, cause)
        return _end_resubmission(payment, operation, result, cause, limits)
    if operation.state is State.SENDING and not is_in_flight(operation, cause.real_ms):
        operation = replace(operation, doubted=True)
    if decided is not None:
        on_approval, on_decline = _ENDINGS[operation.kind]
        rule = on_approval if decided is State.SUCCEEDED else on_decline
        return disputes.apply_parked_updates(rule(payment, operation, result, cause, limits), cause)
    if result.outcome is Outcome.PENDING:
        if result.action is not None and operation.kind is Step.AUTHORIZE:
            acting = attempts.action_required(payment, operation, result, result.action, cause, limits)
            return disputes.apply_parked_updates(acting, cause)
        if operation.state is not State.WAITING:
            waiting = with_result(operation, State.WAITING, result, since_ms=cause.at_ms)
            return move(payment, Signal.ACCEPTED, cause, waiting)
    elif operation.state is State.SENDING and allows(payment, Signal.UNKNOWN, cause.source):
        since_ms = min(cause.at_ms, operation.since_ms)
        doubted = with_result(operation, State.UNKNOWN, result, doubted=True, since_ms=since_ms)
        return move(payment, Signal.UNKNOWN, cause, doubted)
    return payment


def _record_references(payment: Payment, operation: Operation, result: Result, cause: Cause) -> Payment:
    fuller = replace(
        operation,
        provider_ref=operation.provider_ref or result.provider_ref,
        network_ref=operation.network_ref or result.network_ref,
    )
    return payment if fuller == operation else move(payment, Signal.AGREED, cause, fuller)


def _end_resubmission(payment: Payment, operation: Operation, result: Result, cause: Cause, limits: Limits) -> Payment:
    on_approval, on_decline = _RESUBMITTED_ENDINGS[operation.kind]
    if result.outcome is Outcome.APPROVED:
        ended = on_approval(payment, replace(operation, resubmitting=False), result, cause, limits)
    else:
        ended = on_decline(payment, operation, result, cause, limits)
    return disputes.apply_parked_updates(ended, cause)


def _apply_late_result(
    payment: Payment, operation: Operation, decided: State | None, result: Result, cause: Cause, limits: Limits
) -> Payment:
    """For an operation that has ended: the result agrees, reverses a refund, or is a contradiction."""
    if decided is None or decided is operation.state:
        return _record_references(payment, operation, result, cause)
    reversed_refund = operation.kind is Step.REFUND and decided is State.FAILED
    if reversed_refund and allows(payment, Signal.REFUND_REVERSED, cause.source):
        return refunds.failed(payment, operation, result, cause, limits)
    return _record_contradiction(payment, operation, result.outcome, cause)


def _record_contradiction(payment: Payment, operation: Operation, reported: str, cause: Cause) -> Payment:
    note = f"{reported} for {operation.id}, which had already {operation.state}"
    paid_after_all = operation.kind is Step.AUTHORIZE and operation.state is State.FAILED
    intent = payment.intent
    twice = intent.doubly_answered
    if operation.kind in MOVE_MONEY and operation.id not in twice and not intent.is_setup:
        twice = (*twice, operation.id)
    contradicted = operation.id if paid_after_all else intent.contradicted
    return ignore(payment, cause, note, contradicted=contradicted, doubly_answered=twice)


def apply_notice(payment: Payment, operation_id: str, notice: Notice, cause: Cause, limits: Limits) -> Payment:
    """Applies a callback's notice. An approval or a rejection counts only if its amount and currency match."""
    operation = payment.operation(operation_id)
    approves = notice.result is not None and notice.result.outcome is Outcome.APPROVED
    differs = notice.amount not in (None, operation.amount) or notice.currency not in (None, operation.currency)
    if differs and not payment.intent.is_setup and (approves or notice.submission):
        ours, theirs = f"{operation.amount} {operation.currency}", f"{notice.amount} {notice.currency}"
        reported = "rejected" if notice.submission and notice.submission.rejected else "approved"
        return ignore(payment, cause, f"{reported} for {theirs}, but {operation.id} is for {ours}")
    if notice.submission is not None:
        payment = _apply_submission(payment, operation, notice.submission, notice.result, cause, limits)
    elif notice.result is not None:
        lacks_handle = operation.kind is Step.AUTHORIZE and operation.state in OPEN_STATES and not operation.prepared
        if lacks_handle and notice.prepared and approves:
            # A restore has lost it, and a capture or a refund will need it.
            with_handle = replace(operation, prepared=notice.prepared)
            payment = replace(payment, operations=with_part(payment.operations, with_handle))
        payment = apply_result(payment, operation_id, notice.result, cause, limits)
    if notice.dispute is not None:
        attempt = payment.operation(operation.attempt or operation.id)
        payment = disputes.apply_dispute_update(payment, attempt, notice.dispute, cause)
    return payment


def apply_duplicate_notice(
    payment: Payment, operation_id: str, notice: Notice, cause: Cause, limits: Limits
) -> Payment:
    """For an event whose id has been seen before. A resubmission reuses the id, and only its time is new.

    That time may be unsigned, so a replayed callback could carry any time. It may therefore confirm money that is
    booked, but never start a reversal: a second rejection is recorded as a contradiction, for an operator.
    """
    operation, submission = payment.operation(operation_id), notice.submission
    if submission is None or operation.event_ms is None:
        return payment
    is_later = submission.at_ms > operation.event_ms
    if submission.rejected:
        is_new = is_later and operation.state is State.SUCCEEDED and operation.id not in payment.intent.doubly_answered
        return _record_contradiction(payment, operation, "rejected", cause) if is_new else payment
    if is_later or (operation.resubmitting and operation.state in OPEN_STATES):
        return apply_notice(payment, operation_id, notice, cause, limits)
    return payment


def _apply_submission(
    payment: Payment, operation: Operation, submission: Submission, result: Result | None, cause: Cause, limits: Limits
) -> Payment:
    if not takes_or_returns_money(payment.intent, operation):
        return ignore(payment, cause, f"news of a capture for {operation.id}, which captures nothing")
    if operation.event_ms is not None and submission.at_ms < operation.event_ms:
        return _record_references(payment, operation, result, cause) if result else payment
    if submission.rejected and not operation.resubmitting:
        return _apply_rejection(payment, operation, submission.at_ms, cause, limits)
    dated = replace(operation, event_ms=submission.at_ms)
    if dated != operation:
        payment = move(payment, Signal.AGREED, cause, dated)
    if submission.rejected or not (result or operation.resubmitting):
        return payment
    if operation.resubmitting and operation.state in OPEN_STATES:
        return _end_resubmission(payment, dated, result or _APPROVED, cause, limits)
    return apply_result(payment, operation.id, result or _APPROVED, cause, limits)


def _apply_rejection(payment: Payment, operation: Operation, at_ms: int, cause: Cause, limits: Limits) -> Payment:
    if operation.state is State.FAILED:
        return payment
    # Only what the provider has approved goes to the scheme, so this may have overtaken that approval.
    payment = apply_result(payment, operation.id, _APPROVED, cause, limits)
    operation = payment.operation(operation.id)
    if resubmissions.may_reopen(payment, operation):
        return resubmissions.reopen(payment, operation, at_ms, cause)
    return _record_contradiction(payment, operation, "rejected", cause)


def apply_resume_result(payment: Payment, attempt_id: str, result: Result, cause: Cause, limits: Limits) -> Payment:
    """Applies the result of a buyer's return. It covers the authorization, and not a later rejection."""
    attempt = payment.operation(attempt_id)
    if attempt.resubmitting:
        return payment
    if result.outcome is Outcome.UNKNOWN and result.reason not in (Reason.NOT_SENT, Reason.UNSUPPORTED):
        return attempts.mark_unknown(payment, attempt, result, cause)
    return apply_result(payment, attempt_id, result, cause, limits)


def record_agreement(payment: Payment, cause: Cause) -> Payment:
    """Replies and callbacks are recorded even when they change nothing."""
    return payment if payment.signals else move(payment, Signal.AGREED, cause)


def apply_lost_call(
    payment: Payment, operation_id: str, capabilities: Capabilities | None, cause: Cause, limits: Limits
) -> Payment:
    """Handles a call whose sender never committed a reply. With no `capabilities`, it is taken as sent."""
    operation = payment.operation(operation_id)
    if operation.state is not State.SENDING or is_in_flight(operation, cause.real_ms):
        return payment
    # The call that moves money is made only after the handle is committed, and there is none.
    prepares = capabilities is not None and Step.PREPARE in capabilities.steps
    unprepared = operation.kind is Step.AUTHORIZE and prepares and not operation.prepared
    result = not_sent("never_prepared") if unprepared else unknown(Reason.CONNECTION_LOST, SENDER_LOST)
    return apply_result(payment, operation_id, result, cause, limits)


def apply_inquiry_result(
    payment: Payment,
    operation_id: str,
    result: Result,
    capabilities: Capabilities,
    asked_ms: int,
    cause: Cause,
    limits: Limits,
) -> Payment:
    """ "Not found" and "not paid" are final only if we asked after the provider's finality window."""
    operation = payment.operation(operation_id)
    if operation.resubmitting and asked_ms <= operation.since_ms:
        return payment  # the answer may be from before the rejection
    if result.outcome is Outcome.NOT_FOUND:
        return apply_absence(payment, operation_id, NOT_FOUND, capabilities, asked_ms, cause, limits)
    updated = apply_result(payment, operation_id, result, cause, limits)
    if updated is payment and result.outcome is Outcome.PENDING and operation_id == payment.intent.attempt:
        return expiry.on_still_pending(payment, capabilities, asked_ms, cause)
    return updated


def expire_resubmission(
    payment: Payment, operation_id: str, capabilities: Capabilities, cause: Cause, limits: Limits
) -> Payment:
    """The provider's last notice was a rejection. It becomes final once the time for resubmitting is over."""
    if not payment.operation(operation_id).resubmitting:
        return payment
    return apply_absence(payment, operation_id, NOT_RESUBMITTED, capabilities, cause.at_ms, cause, limits)


def apply_absence(
    payment: Payment,
    operation_id: str,
    raw_code: str,
    capabilities: Capabilities,
    as_of_ms: int,
    cause: Cause,
    limits: Limits,
) -> Payment:
    """The provider had no record of the operation at `as_of_ms`. That fails it only after the finality window."""
    operation = payment.operation(operation_id)
    if operation.state not in (State.UNKNOWN, State.WAITING) or as_of_ms < final_at_ms(operation, capabilities):
        return payment
    outlasted_by_files = raw_code == NOT_IN_FILES and as_of_ms >= operation.since_ms + ROLL_FORWARD_S * 1_000
    if may_roll_forward(operation, capabilities) and not outlasted_by_files:
        return payment
    buyer_could_act = operation.kind is Step.AUTHORIZE and payment.intent.action is not None
    if buyer_could_act and as_of_ms < (payment.intent.expires_ms or 0) + capabilities.finality_s * 1_000:
        return payment
    # Nobody has declined it, so it ends as an unknown does: with no second attempt.
    doubted = replace(payment, operations=with_part(payment.operations, replace(operation, doubted=True)))
    absent = Result(Outcome.SOFT_DECLINE, Reason.PROCESSING_ERROR, raw_code, blames_provider=True)
    return apply_result(doubted, operation_id, absent, cause, limits)
