"""Disputes (chargebacks): the provider's updates on them, and the merchant's evidence or concession."""

from msgspec.structs import replace

from adapters.interface import Capabilities
from adapters.vocabulary import DisputeNews, Result, Step
from gateway.core.errors import Refusal
from gateway.core.ids import child_id
from gateway.core.params import invalid, missing
from gateway.core.settings import Payments as Limits
from gateway.events.objects import Dispute, Operation, State, Status
from gateway.events.records import Payment, Signal
from gateway.payments.lifecycle import Cause, allows, ignore, move
from gateway.payments.rules.operations import begin_modification, latest_attempt, open_operations, with_result
from gateway.wire import params as wire
from gateway.wire.render import UNUSED_EVIDENCE

_ENDS = {"won": Signal.DISPUTE_WON, "lost": Signal.DISPUTE_LOST}
_ANSWERS = (Step.EVIDENCE, Step.CONCEDE)


def apply_dispute_update(
    payment: Payment, attempt: Operation, update: DisputeNews, cause: Cause, *, from_file: bool = False
) -> Payment:
    """Opens, advances or ends a dispute. An update that arrives before the payment has succeeded is parked."""
    intent = payment.intent
    about = f"dispute {update.provider_ref} ({update.status})"
    if update.currency != attempt.currency or update.amount < 1:
        return ignore(payment, cause, f"{about} is for {update.amount} {update.currency}, not {attempt.currency}")
    if attempt.state is State.FAILED or attempt.id != intent.attempt or intent.is_setup:
        return ignore(payment, cause, f"{about} is on {attempt.id}, which took no money")
    if allows(payment, Signal.PARKED, cause.source):
        parked = intent.parked if update in intent.parked else (*intent.parked, update)
        return move(payment, Signal.PARKED, cause, parked=parked)
    if not allows(payment, Signal.DISPUTE_OPENED, cause.source):
        return ignore(payment, cause, f"{about} is on a payment that is {intent.status}")
    dispute = find_by_provider_ref(payment, update.provider_ref)
    if dispute is not None and update.stage < dispute.stage:
        return payment
    if dispute is not None and _is_second_chargeback(dispute, update):
        dispute = None
    if not from_file:
        # A file may name a dispute otherwise than its callbacks do, and the merchant must not pay for it twice.
        alike = (
            d
            for d in payment.disputes
            if d.from_file and d.amount == update.amount and not _is_second_chargeback(d, update)
        )
        dispute = dispute or next(alike, None)
        if dispute is not None and dispute.from_file:
            described = {"provider_ref": update.provider_ref, "reason": update.reason, "due_by_s": update.due_by_s}
            dispute = replace(dispute, from_file=False, **described)
            payment = move(payment, Signal.AGREED, cause, dispute)
    if dispute is None:
        dispute_id = child_id("du_", intent.id, cause.at_us)
        dispute = Dispute(
            dispute_id, attempt.id, update.provider_ref, "needs_response", update.amount, update.reason, update.due_by_s
        )
        ordinal = 1 + sum(each.amount == update.amount for each in payment.disputes)
        dispute = replace(dispute, provider=attempt.provider, from_file=from_file, ordinal=ordinal, stage=update.stage)
        disputed = replace(attempt, disputed=True, latest_dispute=dispute_id)
        payment = move(payment, Signal.DISPUTE_OPENED, cause, disputed, dispute)
    elif update.stage > dispute.stage:
        dispute = replace(dispute, stage=update.stage, due_by_s=update.due_by_s or dispute.due_by_s)
        payment = move(payment, Signal.AGREED, cause, dispute)
    if update.status == "open" or update.status == dispute.status:
        return payment
    if dispute.status in _ENDS:
        return ignore(payment, cause, f"{about} was already {dispute.status}")
    if update.amount != dispute.amount:  # the reserve is what ends; the provider's file will show what really moved
        payment = ignore(payment, cause, f"{about} ends for {update.amount}, but was opened for {dispute.amount}")
    overtaken = [replace(answer, state=State.SUCCEEDED) for answer in _open_answers(payment, dispute)]
    ended = replace(dispute, status=update.status, won_ms=cause.at_ms if update.status == "won" else None)
    return move(payment, _ENDS[update.status], cause, ended, *overtaken)


def find_by_provider_ref(payment: Payment, provider_ref: str) -> Dispute | None:
    """A provider may keep one reference through all of a dispute's stages."""
    return next((each for each in reversed(payment.disputes) if each.provider_ref == provider_ref), None)


def _is_second_chargeback(dispute: Dispute, update: DisputeNews) -> bool:
    """A win gave the merchant the money back. A later stage takes it again, so it is a dispute of its own."""
    return dispute.status == "won" and update.stage > dispute.stage and update.status != "won"


def apply_parked_updates(payment: Payment, cause: Cause) -> Payment:
    """Applies the dispute updates that came early, once the payment has succeeded or failed."""
    parked, status = payment.intent.parked, payment.intent.status
    if not parked or status in (Status.PROCESSING, Status.REQUIRES_ACTION, Status.REQUIRES_CAPTURE):
        return payment
    if status is not Status.SUCCEEDED:
        refs = ", ".join(update.provider_ref for update in parked)
        return ignore(payment, cause, f"dispute {refs} was parked on a payment that is now {status}", parked=())
    payment = replace(payment, intent=replace(payment.intent, parked=()))
    for update in parked:
        payment = apply_dispute_update(payment, latest_attempt(payment), update, cause)
    return payment


def update_evidence(
    payment: Payment, dispute_id: str, params: wire.DisputeUpdate, capabilities: Capabilities, cause: Cause
) -> Payment:
    """As at Stripe, evidence is submitted at once unless `submit=false`."""
    dispute = payment.dispute(dispute_id)
    dispute = replace(dispute, metadata=wire.merge_metadata(dispute.metadata, params.metadata))
    submit = bool(params.evidence) if params.submit is None else params.submit
    if params.evidence or submit:
        _check_answerable(dispute)
        dispute = replace(dispute, evidence=_merged_evidence(dispute, params))
    if not submit:
        return move(payment, Signal.DISPUTE_DESCRIBED, cause, dispute)
    if not dispute.evidence:
        raise missing("evidence")
    if dispute.is_past_due(cause.at_ms):
        raise Refusal("dispute_past_due", "The time for submitting evidence on this dispute is over.")
    operation = begin_modification(payment, Step.EVIDENCE, 0, capabilities, cause, dispute=dispute.id)
    submitted = replace(dispute, status="under_review", submissions=dispute.submissions + 1)
    return move(payment, Signal.DISPUTE_ANSWER_STARTED, cause, submitted, operation)


def concede(payment: Payment, dispute_id: str, capabilities: Capabilities, cause: Cause) -> Payment:
    dispute = payment.dispute(dispute_id)
    _check_answerable(dispute)
    operation = begin_modification(payment, Step.CONCEDE, 0, capabilities, cause, dispute=dispute.id)
    return move(payment, Signal.DISPUTE_ANSWER_STARTED, cause, replace(dispute, status="under_review"), operation)


def answered(payment: Payment, operation: Operation, result: Result, cause: Cause, _limits: Limits) -> Payment:
    done = with_result(operation, State.SUCCEEDED, result)
    if operation.kind is Step.CONCEDE:
        lost = replace(payment.dispute(operation.dispute), status="lost")
        return move(payment, Signal.DISPUTE_LOST, cause, done, lost)
    return move(payment, Signal.DISPUTE_ANSWERED, cause, done)


def answer_failed(payment: Payment, operation: Operation, result: Result, cause: Cause, _limits: Limits) -> Payment:
    dispute = payment.dispute(operation.dispute)
    submissions = dispute.submissions - (operation.kind is Step.EVIDENCE)
    reopened = replace(dispute, status="needs_response", submissions=submissions)
    return move(payment, Signal.DISPUTE_ANSWER_FAILED, cause, with_result(operation, State.FAILED, result), reopened)


def _open_answers(payment: Payment, dispute: Dispute) -> list[Operation]:
    return [answer for answer in open_operations(payment, *_ANSWERS) if answer.dispute == dispute.id]


def _check_answerable(dispute: Dispute) -> None:
    if dispute.status != "needs_response":
        raise Refusal("dispute_unexpected_state", f"This dispute is {dispute.status}, and takes no further answer.")


def _merged_evidence(dispute: Dispute, params: wire.DisputeUpdate) -> dict[str, str]:
    no_files = {name for name in (*UNUSED_EVIDENCE, "enhanced_evidence") if params.evidence.get(name) is None}
    if unknown := params.evidence.keys() - wire.EVIDENCE_FIELDS - no_files:
        param = f"evidence[{min(unknown)}]"
        raise Refusal("parameter_unknown", f"Received unknown parameter: {param}. Evidence is text only.", param=param)
    evidence = {name: text for name, text in (dispute.evidence | params.evidence).items() if text is not None}
    if sum(map(len, evidence.values())) > wire.MAX_EVIDENCE_CHARS:
        raise invalid("evidence", f"at most {wire.MAX_EVIDENCE_CHARS} characters in all")
    return evidence
