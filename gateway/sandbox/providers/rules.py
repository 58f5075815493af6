"""What a provider does with a request, with a buyer's choice, and as time passes.

A history is one intent's operations at all the simulators, by id, oldest first. Each rule returns the operations
that it made or changed, in the order in which that happened.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from adapters.sandbox import PROVIDERS
from adapters.sandbox.protocol import Code, Dispute, DisputeStatus, Instruction
from adapters.vocabulary import Step
from gateway.sandbox.providers.behaviours import PENDING_MS, Behaviour
from gateway.sandbox.providers.card_behaviours import card_behaviour
from gateway.sandbox.providers.operations import (
    AUTHORIZE,
    CAPTURE,
    CONCEDE,
    EVIDENCE,
    PREPARE,
    REFUND,
    VOID,
    Moment,
    Resubmission,
    SimulatedOperation,
)

UPI_LIFETIME_MS = 30 * 60_000  # inside the finality window that the adapter declares
DISPUTE_AFTER_MS = 500  # after the gateway has stored the payment, and before a test times out
EVIDENCE_WINDOW_S = 7 * 86_400  # the short end of what card schemes allow

History = Mapping[str, SimulatedOperation]


def latest_operation(
    history: History, provider: str, step: Step, reference: str | None = None
) -> SimulatedOperation | None:
    for operation in reversed(list(history.values())):
        if operation.provider == provider and operation.step is step and reference in (None, operation.reference):
            return operation
    return None


def find_attempt(history: History, provider: str, instruction: Instruction) -> SimulatedOperation | None:
    if instruction.payment:
        attempt = history.get(instruction.payment)
    elif instruction.dispute:
        attempt = next((a for a in history.values() if a.dispute and a.dispute.id == instruction.dispute), None)
    else:
        attempt = latest_operation(history, provider, AUTHORIZE)
    return attempt if attempt and attempt.provider == provider and attempt.step is AUTHORIZE else None


def needs_history(provider: str, step: Step, instruction: Instruction) -> bool:
    """Whether earlier operations can bear on this one. They seldom do on a card's authorization."""
    return step is not AUTHORIZE or _is_upi(provider) or card_behaviour(instruction.card_number).declines_once


def receive(
    history: History,
    operation_id: str,
    provider: str,
    step: Step,
    instruction: Instruction,
    behaviour: Behaviour,
    now: Moment,
) -> list[SimulatedOperation]:
    """The new operation comes first. No behaviour can get an approval for what the provider must refuse."""
    if step in (PREPARE, AUTHORIZE):
        parent = instruction.order
    else:
        attempt = find_attempt(history, provider, instruction)
        parent = attempt.id if attempt else None
    operation = SimulatedOperation(
        operation_id,
        provider,
        step,
        instruction.reference,
        instruction.payment_intent,
        instruction.amount,
        instruction.currency,
        now.business_ms,
        parent=parent,
        callbacks=behaviour.callbacks,
        verdict=_verdict(step, instruction.evidence),
        capture=instruction.capture,
        quirk=card_behaviour(instruction.card_number).quirk,
    )
    if code := _decline_code(history, operation):
        return [_decline(operation, code)]
    match behaviour.decision:
        case "approve":
            return _approve(history, operation, now)
        case "decline":
            return [_decline(operation, Code.DECLINED)]
        case "soft_decline":
            return [_decline(operation, Code.SWITCH_DOWN)]
        case "pending_then_approve":
            return [replace(operation, fate="approve", due_ms=now.real_ms + behaviour.pending_ms)]
        case "pending_then_decline":
            return [replace(operation, fate="decline", due_ms=now.real_ms + behaviour.pending_ms)]
        case "reject_then_approve" | "reject_then_decline" if _goes_to_the_scheme(operation):
            approves = behaviour.decision == "reject_then_approve"
            then = Resubmission("approve" if approves else "decline", behaviour.later_s * 1_000)
            approved, *others = _approve(history, operation, now)
            others = [replace(each, fate=None, due_ms=None) for each in others]  # no dispute yet, whatever the card
            due_ms = now.real_ms + behaviour.pending_ms
            return [replace(approved, fate="reject", due_ms=due_ms, resubmission=then), *others]
        case "roll_forward" if step in (AUTHORIZE, CAPTURE, REFUND):
            expires_ms = now.business_ms + behaviour.later_s * 1_000
            return [replace(operation, hidden=True, fate="approve", expires_ms=expires_ms)]
        case "roll_back" if step in (AUTHORIZE, CAPTURE, REFUND):
            return [replace(_decline(operation, Code.ISSUER_ERROR), hidden=True)]
    if step is AUTHORIZE:
        return _authorize(history, operation, instruction, now)
    if step is REFUND:
        return _refund(history, operation, now)
    return _approve(history, operation, now)


def _verdict(step: Step, evidence: Mapping[str, str] | None) -> DisputeStatus | None:
    if step is CONCEDE:
        return "lost"
    if not evidence:
        return None
    text = " ".join(evidence.values())
    if "losing_evidence" in text:
        return "lost"
    return "won" if "winning_evidence" in text else None


def _is_upi(provider: str) -> bool:
    return PROVIDERS[provider] == "sandbox_upi"


def _goes_to_the_scheme(operation: SimulatedOperation) -> bool:
    if operation.step is AUTHORIZE:
        return operation.capture and operation.amount > 0 and not _is_upi(operation.provider)
    return operation.step in (CAPTURE, REFUND)


def is_cleared(history: History, attempt: SimulatedOperation) -> bool:
    """Whether its money has been taken, and the card scheme is not about to reject that."""
    return attempt.captured > 0 and not any(each.resubmission and each.step is not REFUND for each in history.values())


def _decline_code(history: History, operation: SimulatedOperation) -> Code | None:
    """Why the provider must decline the operation, whatever its script says, or None."""
    step = operation.step
    if step is PREPARE or (step is AUTHORIZE and not _is_upi(operation.provider)):
        return None
    parent = history.get(operation.parent or "")
    if parent is None or parent.provider != operation.provider:
        return Code.NO_SUCH_OBJECT
    # The provider may still resubmit what the card scheme has rejected, so it can be neither captured nor voided.
    is_taken = parent.captured or any(each.resubmission and each.id != operation.id for each in history.values())
    if step is VOID:
        return Code.WRONG_STATE if is_taken else None
    if step in (EVIDENCE, CONCEDE):
        return None if parent.dispute and parent.dispute.status == "open" else Code.WRONG_STATE
    if step is AUTHORIZE:
        possible = parent.step is PREPARE and parent.status == "approved"
        fits = operation.amount == parent.amount
    elif step is CAPTURE:
        possible = parent.live and not is_taken
        fits = 0 < operation.amount <= parent.amount
    else:  # A refund's sum is not guarded, so that the journal shows a gateway that refunds too much.
        possible = is_cleared(history, parent)
        fits = operation.amount > 0
    if not possible:
        return Code.WRONG_STATE
    return None if fits and operation.currency == parent.currency else Code.WRONG_AMOUNT


def _authorize(
    history: History, attempt: SimulatedOperation, instruction: Instruction, now: Moment
) -> list[SimulatedOperation]:
    if _is_upi(attempt.provider):
        return [replace(attempt, visit="upi", expires_ms=now.business_ms + UPI_LIFETIME_MS)]
    card = card_behaviour(instruction.card_number)
    if card.decline and not (card.declines_once and any(past.step is AUTHORIZE for past in history.values())):
        return [_decline(attempt, card.decline)]
    if card.challenge and not instruction.off_session:
        return [replace(attempt, visit="challenge", return_url=instruction.return_url)]
    if card.challenge == "always":
        return [_decline(attempt, Code.AUTHENTICATION_REQUIRED)]
    return _approve(history, attempt, now)


def _refund(history: History, refund: SimulatedOperation, now: Moment) -> list[SimulatedOperation]:
    quirk = history[refund.parent or ""].quirk
    if quirk == "slow_refunds":
        return [replace(refund, fate="approve", due_ms=now.real_ms + PENDING_MS)]
    if quirk == "failing_refunds":
        return [replace(refund, status="approved", fate="decline", due_ms=now.real_ms + PENDING_MS)]
    return _approve(history, refund, now)


def _decline(operation: SimulatedOperation, code: Code) -> SimulatedOperation:
    return replace(operation, status="declined", code=code, fate=None, due_ms=None, expires_ms=None)


def _reject(
    history: History, operation: SimulatedOperation, then: Resubmission, now: Moment
) -> list[SimulatedOperation]:
    at_ms = now.business_ms
    waiting = replace(operation, status="pending", fate=then.fate, due_ms=None, expires_ms=at_ms + then.after_ms)
    rejected = replace(waiting, rejected_ms=at_ms, captured=0)
    if operation.step is CAPTURE:
        return [rejected, replace(history[operation.parent or ""], captured=0)]
    return [rejected]


def _approve(history: History, operation: SimulatedOperation, now: Moment) -> list[SimulatedOperation]:
    approved = replace(operation, status="approved", fate=None, due_ms=None, expires_ms=None)
    if approved.step is AUTHORIZE:
        return [_take_money(approved, approved.amount, now) if approved.capture else approved]
    if approved.step in (PREPARE, REFUND):
        return [approved]
    attempt = history[approved.parent or ""]
    if approved.step is CAPTURE:
        return [approved, _take_money(attempt, approved.amount, now)]
    if approved.step is VOID and attempt.status != "declined":
        ended = _decline(attempt, Code.VOIDED) if attempt.status == "pending" else attempt
        return [approved, replace(ended, voided=True, hidden=False)]
    return [approved, apply_dispute(attempt, approved.verdict, None, now)] if approved.verdict else [approved]


def _take_money(attempt: SimulatedOperation, amount: int, now: Moment) -> SimulatedOperation:
    if attempt.quirk == "disputed" and amount:
        return replace(attempt, captured=amount, fate="dispute", due_ms=now.real_ms + DISPUTE_AFTER_MS)
    return replace(attempt, captured=amount)


def apply_dispute(
    attempt: SimulatedOperation, status: DisputeStatus, amount: int | None, now: Moment, stage: int | None = None
) -> SimulatedOperation:
    """Opens a paid attempt's one dispute or ends it, or both at once. A later `stage` reopens one that was won."""
    due_by_s = now.business_ms // 1_000 + EVIDENCE_WINDOW_S
    opened = attempt.dispute or Dispute(f"dsp_{attempt.id}", "open", amount or attempt.captured, "fraudulent", due_by_s)
    if stage is not None and stage != opened.stage:
        opened = replace(opened, stage=stage, due_by_s=due_by_s)
    return replace(attempt, dispute=replace(opened, status=status), fate=None, due_ms=None)


def buyer_decides(
    history: History, attempt: SimulatedOperation, completes: bool, now: Moment
) -> list[SimulatedOperation]:
    if attempt.status != "pending":
        return []
    if completes:
        return _approve(history, attempt, now)
    return [_decline(attempt, Code.CHALLENGE_FAILED if attempt.visit == "challenge" else Code.DECLINED)]


def pass_time(history: History, operation: SimulatedOperation, now: Moment) -> list[SimulatedOperation]:
    if operation.expires_ms is not None and operation.expires_ms <= now.business_ms:
        return apply_scheduled_outcome(history, operation, now) or [_decline(operation, Code.EXPIRED)]
    if operation.due_ms is not None and operation.due_ms <= now.real_ms:
        return apply_scheduled_outcome(history, operation, now)
    return []


def apply_scheduled_outcome(history: History, operation: SimulatedOperation, now: Moment) -> list[SimulatedOperation]:
    if operation.fate == "reject" and operation.resubmission:
        return _reject(history, operation, operation.resubmission, now)
    if operation.fate and (operation.resubmission or operation.hidden):
        operation = replace(operation, resubmission=None, hidden=False)
    match operation.fate:
        case "dispute":
            return [apply_dispute(operation, "open", None, now)]
        case "decline":
            return [_decline(operation, Code.DECLINED)]
        case "approve":
            code = _decline_code(history, operation)  # its attempt may have moved on while it waited
            return [_decline(operation, code)] if code else _approve(history, operation, now)
    return []
