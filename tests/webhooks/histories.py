"""Random but lawful histories of a payment, made by the payments plane's own rules."""

import random
from types import SimpleNamespace

from msgspec.structs import replace

from adapters.interface import Capabilities
from adapters.vocabulary import Action, DisputeNews, Outcome, Reason, Result, Step
from gateway.core.errors import Refusal
from gateway.core.ids import id_at
from gateway.core.settings import Payments as Limits
from gateway.events.objects import FeeTerms, PaymentMethod, State
from gateway.events.records import Payment, PaymentRecord, Source
from gateway.payments.lifecycle import Cause
from gateway.payments.rules import attempts, captures, disputes, expiry, intents, outcomes, refunds, replacements, voids
from gateway.payments.rules.operations import latest_attempt, open_operations
from gateway.wire import params as wire

MERCHANT = "acct_test"
START_MS = 1_800_000_000_000
LIMITS, ROUTE = Limits(), SimpleNamespace(provider="card_a", routing=None)
ABLE = Capabilities("card", frozenset(Step), True, 60, frozenset({"usd"}), ())
UNABLE = replace(ABLE, steps=ABLE.steps - {Step.VOID})
RESULTS = [
    *[Result(Outcome.APPROVED)] * 3,
    Result(Outcome.HARD_DECLINE, Reason.GENERIC_DECLINE),
    Result(Outcome.SOFT_DECLINE, Reason.PROCESSING_ERROR, blames_provider=True),
    Result(Outcome.UNKNOWN, Reason.CONNECTION_LOST),
    Result(Outcome.PENDING),
    Result(Outcome.PENDING, action=Action("redirect", "https://issuer.example/challenge")),
]


def _confirm(payment, cause):
    method = PaymentMethod(id_at("pm_", cause.at_us, 0), MERCHANT, 1, "card")
    ready = intents.set_method(payment, method, cause)
    return attempts.start(ready, method, attempts.ConfirmOptions(), ROUTE, FeeTerms(0, 0, 0, False, 0), cause)


def _moves(payment, rng):
    """Each thing that might happen next, with who would say so."""
    metadata = {"step": rng.choice("ab")}
    edit = wire.PaymentUpdate(metadata=metadata, amount=rng.choice([1_000, 1_000, 900]))
    yield Source.REQUEST, lambda c: intents.edit(payment, edit, c)
    yield Source.REQUEST, lambda c: _confirm(payment, c)
    if payment.intent.attempt is None:
        yield Source.REQUEST, lambda c: voids.cancel(payment, None, c)
        return
    attempt, result = latest_attempt(payment), rng.choice(RESULTS)
    for each in open_operations(payment) * 3:
        if each.kind is Step.AUTHORIZE and attempts.may_fail_over(each, result):
            yield Source.RESPONSE, lambda c: attempts.fail_over(payment, attempt, result, ROUTE, c)
        yield Source.RESPONSE, lambda c, each=each: outcomes.apply_result(payment, each.id, result, c, LIMITS)
    late = rng.choice(payment.operations)
    yield Source.CALLBACK, lambda c: outcomes.apply_result(payment, late.id, result, c, LIMITS)
    yield Source.EXPIRY, lambda c: expiry.expire(payment, rng.choice([ABLE, UNABLE]), replace(c, at_ms=2 * START_MS))
    if voids.needs_void(payment):
        yield Source.REQUEST, lambda c: voids.void(payment, None, ABLE, c)
    if payment.intent.status == "requires_action":
        yield Source.REQUEST, lambda c: replacements.start_void(payment, ABLE, False, c)
    if payment.intent.is_setup:
        return
    update = DisputeNews(rng.choice("xy"), rng.choice(["open", "open", "won", "lost"]), 100, "usd")
    yield Source.CALLBACK, lambda c: disputes.apply_dispute_update(payment, attempt, update, c)
    if payment.intent.status == "requires_capture":
        yield Source.REQUEST, lambda c: captures.capture(payment, wire.Capture(metadata=metadata), ABLE, c)
    if payment.intent.status == "succeeded":
        yield from [(Source.REQUEST, lambda c: refunds.start(payment, wire.RefundCreate(amount=300), ABLE, c))] * 3
    if late.kind is Step.REFUND:
        yield Source.REQUEST, lambda c: refunds.describe(payment, late.id, wire.Annotating(metadata=metadata), c)
    for each in payment.disputes:
        answer = wire.DisputeUpdate(evidence={"uncategorized_text": rng.choice("ab")}, submit=rng.random() < 0.5)
        yield (
            Source.REQUEST,
            lambda c, each=each, answer=answer: disputes.update_evidence(payment, each.id, answer, ABLE, c),
        )
        yield Source.REQUEST, lambda c, each=each: disputes.concede(payment, each.id, ABLE, c)


def random_history(seed, steps=25):
    """Each record, with the whole payment as it then was."""
    rng = random.Random(seed)

    def cause(source, step):
        return Cause(source, (START_MS + step) * 1_000, START_MS + step, START_MS, request=f"req_{step}")

    if seed % 8:
        params = wire.PaymentCreate(amount=1_000, currency="usd", capture_method=rng.choice(["automatic", "manual"]))
    else:
        params = wire.SetupCreate()
    why = cause(Source.REQUEST, 0)
    after = intents.create(id_at("pi_" if seed % 8 else "seti_", why.at_us, 0), MERCHANT, params, why)
    before = after
    if rng.random() < 0.5:
        after = _confirm(after, why)
    for step in range(1, steps):
        if after.signals:
            intent = replace(after.intent, seq=before.intent.seq + 1)
            changed = [
                tuple(each for each in new if each not in old)
                for new, old in ((after.operations, before.operations), (after.disputes, before.disputes))
            ]
            before = Payment(intent, after.operations, after.disputes)
            yield PaymentRecord(after.signals, intent, *changed, source=why.source, at_ms=why.at_ms), before
        source, move = rng.choice(list(_moves(before, rng)))
        why = cause(source, step)
        try:
            after = move(why)
        except Refusal:
            after = before


def is_at_rest(payment):
    return all(each.state is not State.SENDING for each in payment.operations)
