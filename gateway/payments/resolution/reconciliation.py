"""The settlement matcher's door into the lifecycle. It can close what is pending, and can reopen nothing."""

import contextlib

from prometheus_client import Counter

from adapters.vocabulary import DisputeNews, Notice, Outcome, Result
from gateway.core.errors import Refusal, Unavailable
from gateway.events.objects import OPEN_STATES, Operation, State, Status
from gateway.events.records import Payment, Source
from gateway.events.settlement_evidence import ChargedBack, Settled, Transition, Verdict
from gateway.payments.engine import PaymentEngine
from gateway.payments.lifecycle import Cause
from gateway.payments.rules import disputes, outcomes
from gateway.payments.rules.operations import NOT_IN_FILES, open_operations, takes_or_returns_money
from gateway.payments.store.current import read_payments

MAX_LISTED_INTENTS = 5_000  # of each shard. Those next to be asked about come first, so in a backlog they take turns

_PENDING = f"SELECT id FROM intents WHERE inquire_at_ms IS NOT NULL ORDER BY inquire_at_ms LIMIT {MAX_LISTED_INTENTS}"
_VERDICTS = Counter(
    "tillgate_reconciliations", "What came of settlement files' word on payments' states", ["provider", "verdict"]
)


async def open_operation_ids(engine: PaymentEngine) -> list[str]:
    """Of the shards that answer."""
    ids: list[str] = []
    for shard in engine.shards:
        with contextlib.suppress(Unavailable):
            pending = await read_payments(shard.database, [name for (name,) in await shard.browse(_PENDING)])
            ids += [operation.id for payment in pending for operation in open_operations(payment)]
    return ids


async def apply_transition(engine: PaymentEngine, word: Transition) -> Verdict:
    """Only `applied` changes anything, so running a file again leaves no trace."""
    verdict: Verdict = "unmatched"

    def decide(payment: Payment, cause: Cause) -> Payment:
        nonlocal verdict
        verdict, heard = _weigh(engine, payment, word, cause)
        return heard if verdict == "applied" else payment

    try:
        if found := await engine.locate(word.reference):
            await engine.change(*found, engine.cause(Source.RECONCILIATION, evidence=word.evidence), decide)
    except (Unavailable, Refusal):
        return "try_again"
    if word.provider in engine.providers:
        _VERDICTS.labels(word.provider, verdict).inc()
    return verdict


def _weigh(engine: PaymentEngine, payment: Payment, word: Transition, cause: Cause) -> tuple[Verdict, Payment]:
    if not any(each.id == word.reference and each.provider == word.provider for each in payment.operations):
        return "unmatched", payment
    operation = payment.operation(word.reference)
    if isinstance(word, ChargedBack):
        return _weigh_chargeback(payment, operation, word, cause)
    if not takes_or_returns_money(payment.intent, operation):
        return "proves_nothing", payment  # it moves no money, so files have nothing to say of it
    if outcomes.is_in_flight(operation, cause.real_ms):
        return "try_again", payment
    if isinstance(word, Settled):
        result = Result(Outcome.APPROVED, provider_ref=word.provider_ref)
        notice = Notice(word.evidence, result=result, amount=word.amount, currency=word.currency)
        heard = outcomes.apply_notice(payment, operation.id, notice, cause, engine.limits)
        if heard.operation(operation.id).state is not operation.state:
            return "applied", heard
        return "contradicted" if heard.note else "already_so", payment
    if operation.state not in OPEN_STATES:
        return "already_so" if operation.state is State.FAILED else "contradicted", payment
    as_of_ms, capabilities = min(word.through_s * 1_000, cause.at_ms), engine.capabilities(payment)
    if operation.state is State.WAITING and capabilities.inquiry:
        return "proves_nothing", payment  # the provider has it, may be slow to settle it, and will say how it ends
    heard = outcomes.apply_absence(payment, operation.id, NOT_IN_FILES, capabilities, as_of_ms, cause, engine.limits)
    return "applied" if heard.signals else "proves_nothing", heard


def _weigh_chargeback(payment: Payment, attempt: Operation, word: ChargedBack, cause: Cause) -> tuple[Verdict, Payment]:
    dispute = disputes.latest_named(payment, word.dispute_ref)
    if dispute is None:
        if word.reversed or not attempt.captured or payment.intent.status is not Status.SUCCEEDED:
            return "proves_nothing", payment
        if word.amount + sum(each.amount for each in payment.disputes if each.status != "won") > attempt.captured:
            return "contradicted", payment
    stage = dispute.stage if dispute else 1
    news = DisputeNews(word.dispute_ref, "won" if word.reversed else "open", word.amount, word.currency, stage=stage)
    heard = disputes.apply_dispute_update(payment, attempt, news, cause, from_file=True)
    if heard.note:
        return "contradicted", payment
    return "applied" if heard.signals else "already_so", heard
