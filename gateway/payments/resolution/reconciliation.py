"""Applies what settlement reconciliation found: an operation settled, is absent from the files, or was charged back.

A settlement file can end an open operation, and open or reverse a chargeback. It can never reopen an operation.
"""

import contextlib

from prometheus_client import Counter

from adapters.vocabulary import DisputeNews, Notice, Outcome, Result
from gateway.core.errors import Refusal, Unavailable
from gateway.events.objects import OPEN_STATES, Operation, State, Status
from gateway.events.records import Payment, Source
from gateway.events.settlement_evidence import ChargebackEvidence, SettledEvidence, Transition, TransitionVerdict
from gateway.payments.engine import PaymentEngine
from gateway.payments.lifecycle import Cause
from gateway.payments.rules import disputes, outcomes
from gateway.payments.rules.operations import NOT_IN_FILES, open_operations, takes_or_returns_money
from gateway.payments.store.current import read_payments

MAX_LISTED_INTENTS = 5_000  # per shard, ordered by next inquiry, so that a backlog rotates through the list

_PENDING = f"SELECT id FROM intents WHERE inquire_at_ms IS NOT NULL ORDER BY inquire_at_ms LIMIT {MAX_LISTED_INTENTS}"
_VERDICTS = Counter(
    "tillgate_reconciliations", "What came of settlement files' word on payments' states", ["provider", "verdict"]
)


async def open_operation_ids(engine: PaymentEngine) -> list[str]:
    """The operations that wait for an outcome. A shard that is down is skipped."""
    ids: list[str] = []
    for shard in engine.shards:
        with contextlib.suppress(Unavailable):
            pending = await read_payments(shard.database, [name for (name,) in await shard.fetch_unbatched(_PENDING)])
            ids += [operation.id for payment in pending for operation in open_operations(payment)]
    return ids


async def apply_transition(engine: PaymentEngine, line: Transition) -> TransitionVerdict:
    """Only the verdict `applied` commits anything, so importing a file again changes nothing."""
    verdict: TransitionVerdict = "unmatched"

    def decide(payment: Payment, cause: Cause) -> Payment:
        nonlocal verdict
        verdict, updated = _evaluate(engine, payment, line, cause)
        return updated if verdict == "applied" else payment

    try:
        if found := await engine.locate(line.reference):
            await engine.change(*found, engine.cause(Source.RECONCILIATION, evidence=line.evidence), decide)
    except (Unavailable, Refusal):
        return "try_again"
    if line.provider in engine.providers:
        _VERDICTS.labels(line.provider, verdict).inc()
    return verdict


def _evaluate(
    engine: PaymentEngine, payment: Payment, line: Transition, cause: Cause
) -> tuple[TransitionVerdict, Payment]:
    if not any(each.id == line.reference and each.provider == line.provider for each in payment.operations):
        return "unmatched", payment
    operation = payment.operation(line.reference)
    if isinstance(line, ChargebackEvidence):
        return _evaluate_chargeback(payment, operation, line, cause)
    if not takes_or_returns_money(payment.intent, operation):
        return "proves_nothing", payment  # it moves no money, so files have nothing to say of it
    if outcomes.is_in_flight(operation, cause.real_ms):
        return "try_again", payment
    if isinstance(line, SettledEvidence):
        result = Result(Outcome.APPROVED, provider_ref=line.provider_ref)
        notice = Notice(line.evidence, result=result, amount=line.amount, currency=line.currency)
        updated = outcomes.apply_notice(payment, operation.id, notice, cause, engine.limits)
        if updated.operation(operation.id).state is not operation.state:
            return "applied", updated
        return "contradicted" if updated.note else "already_so", payment
    if operation.state not in OPEN_STATES:
        return "already_so" if operation.state is State.FAILED else "contradicted", payment
    as_of_ms, capabilities = min(line.through_s * 1_000, cause.at_ms), engine.capabilities(payment)
    if operation.state is State.WAITING and capabilities.inquiry:
        return "proves_nothing", payment  # the provider has it, may be slow to settle it, and will say how it ends
    updated = outcomes.apply_absence(payment, operation.id, NOT_IN_FILES, capabilities, as_of_ms, cause, engine.limits)
    return "applied" if updated.signals else "proves_nothing", updated


def _evaluate_chargeback(
    payment: Payment, attempt: Operation, line: ChargebackEvidence, cause: Cause
) -> tuple[TransitionVerdict, Payment]:
    dispute = disputes.find_by_provider_ref(payment, line.dispute_ref)
    if dispute is None:
        if line.reversed or not attempt.captured or payment.intent.status is not Status.SUCCEEDED:
            return "proves_nothing", payment
        if line.amount + sum(each.amount for each in payment.disputes if each.status != "won") > attempt.captured:
            return "contradicted", payment
    stage = dispute.stage if dispute else 1
    update = DisputeNews(line.dispute_ref, "won" if line.reversed else "open", line.amount, line.currency, stage=stage)
    updated = disputes.apply_dispute_update(payment, attempt, update, cause, from_file=True)
    if updated.note:
        return "contradicted", payment
    return "applied" if updated.signals else "already_so", updated
