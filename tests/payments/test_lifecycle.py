"""The lifecycle table, and the pure rules under any order of requests and of providers' results."""

import contextlib
import itertools
import random

import pytest
from msgspec.structs import replace

from adapters.sandbox import SandboxCard
from adapters.vocabulary import Action, DisputeNews, Notice, Outcome, Reason, Result, Step, Submission
from gateway.core.errors import Refusal
from gateway.core.ids import id_at
from gateway.core.settings import Payments
from gateway.events.objects import OPEN_STATES, FeeTerms, Intent, PaymentMethod, Routing, RoutingBasis, State, Status
from gateway.events.records import Payment, Signal, Source
from gateway.payments.checks.records import status_agrees, sums_agree
from gateway.payments.lifecycle import TRANSITIONS, Cause, IllegalTransition, move
from gateway.payments.rules import (
    attempts,
    captures,
    confirmations,
    disputes,
    expiry,
    intents,
    outcomes,
    refunds,
    replacements,
    voids,
)
from gateway.wire import params as wire

LIMITS, CAPABILITIES = Payments(), SandboxCard.capabilities
NO_VOID = replace(CAPABILITIES, steps=CAPABILITIES.steps - {Step.VOID})
METHOD = PaymentMethod(id_at("pm_", 10**15, 0), "acct_1", 1, "card")
SOURCES = [source for source in Source if source is not Source.IMPORT]  # which only ever makes customers and cards
RESULTS = [
    *(Result(outcome, provider_ref="theirs") for outcome in Outcome),
    Result(Outcome.APPROVED),
    Result(Outcome.SOFT_DECLINE, Reason.ISSUER_NOT_AVAILABLE, blames_provider=True),
    Result(Outcome.PENDING, action=Action("redirect", "https://bank.example/")),
]


def route_to(provider):
    return attempts.Route(provider, Routing(1, "pol_1", 0, RoutingBasis.WEIGHT, "card", 0, ()), True)


def ends_from(status, sources=tuple(Source)):
    return {end for (start, _, source), end in TRANSITIONS.items() if start is status and source in sources}


def test_a_final_status_reopens_only_when_the_scheme_rejects_the_capture():
    ends = (Status.SUCCEEDED, Status.CANCELED)
    ways_out = {way for way, end in TRANSITIONS.items() if way[0] in ends and end is not way[0]}
    assert ways_out == {(Status.SUCCEEDED, Signal.CAPTURE_REOPENED, by) for by in (Source.CALLBACK, Source.RECOVERY)}


def test_no_request_leads_out_of_processing_and_time_leads_to_no_second_attempt():
    assert ends_from(Status.PROCESSING, (Source.REQUEST,)) == {Status.PROCESSING}
    assert ends_from(Status.PROCESSING, (Source.EXPIRY,)) == {Status.PROCESSING, Status.CANCELED}


def test_only_a_provider_can_say_that_money_was_taken():
    taken = {source for (start, _, source), end in TRANSITIONS.items() if end is Status.SUCCEEDED and start is not end}
    assert taken - {Source.RECOVERY} == {Source.RESPONSE, Source.CALLBACK, Source.INQUIRY, Source.RECONCILIATION}


def test_every_signal_has_a_row_and_what_has_none_cannot_happen():
    assert {signal for _, signal, _ in TRANSITIONS} == set(Signal)
    for status, signal, source in itertools.product(Status, Signal, Source):
        payment, cause = Payment(Intent("pi_1", "acct_1", 1, status, 100, "usd")), Cause(source, 0, 0, 0)
        if (status, signal, source) in TRANSITIONS:
            assert move(payment, signal, cause).intent.status is TRANSITIONS[status, signal, source]
        else:
            with pytest.raises(IllegalTransition):
                move(payment, signal, cause)


def confirmed(payment, how, cause):
    ready = intents.set_method(payment, METHOD, cause)
    return attempts.start(ready, METHOD, how, route_to("card_a"), FeeTerms(0, 0, 0, False, 0), cause)


def request(draw, payment, cause):
    kind = draw.choice(["confirm", "confirm", "capture", "cancel", "refund", "refund", "evidence", "concede"])
    if kind == "confirm" and payment.intent.status is Status.REQUIRES_ACTION:
        return replacements.start_void(payment, CAPABILITIES, False, cause)
    if kind == "confirm" and confirmations.is_awaited(payment):
        after = confirmations.confirm_again(payment, cause)
        assert (after.operations, after.intent.status) == (payment.operations, payment.intent.status)
        assert confirmations.is_awaited(after) == (after.intent.status is Status.PROCESSING)
        return after
    if kind == "confirm":
        attempts.check_confirmable(payment, LIMITS)
        how = attempts.ConfirmOptions(off_session=draw.random() < 0.2)
        return confirmed(payment, how, cause)
    if kind == "capture":
        captures.check_capturable(payment)
        return captures.capture(
            payment, wire.Capture(amount_to_capture=draw.choice([60, 100, 101])), CAPABILITIES, cause
        )
    if kind == "cancel":
        return (
            voids.void(payment, None, CAPABILITIES, cause)
            if voids.needs_void(payment)
            else voids.cancel(payment, None, cause)
        )
    if kind == "refund":
        refunds.check_refundable(payment)
        return refunds.start(payment, wire.RefundCreate(amount=draw.choice([30, 60])), CAPABILITIES, cause)
    if not payment.disputes:
        return payment
    dispute_id = draw.choice(payment.disputes).id
    if kind == "concede":
        return disputes.concede(payment, dispute_id, CAPABILITIES, cause)
    params = wire.DisputeUpdate(evidence={"customer_name": "x"}, submit=draw.random() < 0.8)
    return disputes.update_evidence(payment, dispute_id, params, CAPABILITIES, cause)


def provider_result(draw, payment, cause):
    """Anything at all about any operation, honest or not."""
    operation, result = draw.choice(payment.operations[-3:]), draw.choice(RESULTS)
    if cause.source is Source.INQUIRY:
        payment = outcomes.apply_lost_call(payment, operation.id, CAPABILITIES, cause, LIMITS)
        return outcomes.apply_inquiry_result(payment, operation.id, result, CAPABILITIES, cause.at_ms, cause, LIMITS)
    if cause.source is Source.RESPONSE:
        if operation.kind is Step.AUTHORIZE and attempts.may_fail_over(operation, result):
            return attempts.fail_over(payment, operation, result, route_to("card_b"), cause)
        return outcomes.apply_result(payment, operation.id, result, cause, LIMITS)
    if cause.source is Source.CALLBACK and draw.random() < 0.4:
        notice = Notice("evt", submission=Submission(draw.random() < 0.7, draw.randrange(3)))
        return outcomes.apply_notice(payment, operation.id, notice, cause, LIMITS)
    status = draw.choice(["open", "open", "won", "lost"])
    update = DisputeNews(draw.choice("ab"), status, 100, "usd", stage=draw.choice([1, 1, 2]))
    notice = Notice("evt", dispute=update) if draw.random() < 0.25 else Notice("evt", result=result)
    return outcomes.apply_notice(payment, operation.id, notice, cause, LIMITS)


def time_passes(draw, payment, cause):
    capabilities = draw.choice([CAPABILITIES, NO_VOID])
    if draw.random() < 0.5:
        return expiry.expire(payment, capabilities, cause)
    after = expiry.on_no_answer(payment, draw.choice(payment.operations[-2:]).id, capabilities, cause, LIMITS)
    # Silence never ends what could have taken money.
    assert after.intent.status is not Status.CANCELED or not after.signals or payment.intent.capture_method == "manual"
    return after


def check_step(before, after):
    intent, was = after.intent, {each.id: each for each in before.operations}
    tries = [each for each in after.operations if each.kind is Step.AUTHORIZE]
    live = [each for each in tries if each.state is not State.FAILED]
    refunded = sum(
        each.amount for each in after.operations if each.kind is Step.REFUND and each.state is not State.FAILED
    )
    assert [each.id for each in live] in ([], [intent.attempt])
    assert not any(each.doubted for each in tries[:-1])
    rejected = [each for each in after.operations if each.resubmitting and each.kind is not Step.REFUND]
    reversed_ = sum(each.amount for each in rejected if each.state is State.FAILED)
    assert sum(each.captured for each in tries) == intent.amount_received
    assert refunded == sum(each.refunded for each in tries) <= intent.amount_received + reversed_
    is_booked = intent.status is Status.SUCCEEDED or (intent.status is Status.PROCESSING and bool(rejected))
    assert (intent.amount_received > 0) == is_booked
    assert not [*sums_agree(after), *status_agrees(after)]
    pending = {each.kind for each in after.operations if each.state in OPEN_STATES}
    waits = intent.status in (Status.PROCESSING, Status.REQUIRES_ACTION)
    assert waits == bool(pending & {Step.AUTHORIZE, Step.CAPTURE, Step.VOID})
    assert (expiry.expiry_due_ms(intent) is not None) == (
        intent.status in (Status.REQUIRES_ACTION, Status.REQUIRES_CAPTURE)
    )
    assert [each.ordinal for each in after.disputes] == list(range(1, len(after.disputes) + 1))  # all have one amount
    assert not intent.parked or waits or intent.status is Status.REQUIRES_CAPTURE
    for each in after.operations:
        if each.id in was and was[each.id].state not in OPEN_STATES and each.state is not was[each.id].state:
            assert was[each.id].state is State.SUCCEEDED
            assert (each.kind, each.state) == (Step.REFUND, State.FAILED) or each.resubmitting


def challenged_and_canceled():
    """A challenge whose cancel the provider has accepted, and then an approval that crossed it."""
    asking = Cause(Source.REQUEST, 10**15, 10**12, 10**12, "req_1")
    by_callback = replace(asking, source=Source.CALLBACK)
    payment = intents.create(id_at("pi_", 10**15, 0), "acct_1", wire.PaymentCreate(amount=100, currency="usd"), asking)
    payment = confirmed(payment, attempts.ConfirmOptions(), asking)
    attempt = payment.intent.attempt
    payment = voids.void(
        outcomes.apply_result(payment, attempt, RESULTS[-1], by_callback, LIMITS), None, CAPABILITIES, asking
    )
    void = payment.operations[-1].id
    for operation, outcome in ((void, Outcome.PENDING), (attempt, Outcome.APPROVED)):
        payment = outcomes.apply_result(payment, operation, Result(outcome), by_callback, LIMITS)
    return payment, void, by_callback


@pytest.mark.parametrize(
    ("outcome", "status", "received"),
    [(Outcome.APPROVED, Status.CANCELED, 0), (Outcome.HARD_DECLINE, Status.SUCCEEDED, 100)],
)
def test_an_approval_that_crosses_a_void_waits_for_it(outcome, status, received):
    payment, void, by_callback = challenged_and_canceled()
    assert (payment.intent.status, payment.intent.amount_received) == (Status.PROCESSING, 0)
    intent = outcomes.apply_result(payment, void, Result(outcome), by_callback, LIMITS).intent
    assert (intent.status, intent.amount_received) == (status, received)


def test_a_settlement_line_does_not_wait_for_a_void():
    payment, _, by_callback = challenged_and_canceled()
    settled = replace(by_callback, source=Source.RECONCILIATION)
    assert (
        outcomes.apply_result(
            payment, payment.intent.attempt, Result(Outcome.APPROVED), settled, LIMITS
        ).intent.amount_received
        == 100
    )


@pytest.mark.parametrize(("outcome", "kept"), [(Outcome.APPROVED, "handle"), (Outcome.PENDING, None)])
def test_an_approval_gives_an_attempt_the_handle_that_it_lacks(outcome, kept):
    cause = Cause(Source.REQUEST, 10**15, 10**12, 10**12, "req_1")
    payment = intents.create(id_at("pi_", 10**15, 0), "acct_1", wire.PaymentCreate(amount=100, currency="usd"), cause)
    payment = confirmed(payment, attempts.ConfirmOptions(), cause)
    notice = Notice("evt", payment.intent.attempt, "handle", Result(outcome))
    updated = outcomes.apply_notice(payment, notice.reference, notice, replace(cause, source=Source.CALLBACK), LIMITS)
    assert updated.operations[0].prepared == kept


def test_no_order_of_requests_and_provider_results_breaks_a_payment():
    seen = set()
    for seed in range(1_500):
        draw, now_ms = random.Random(seed), 10**12
        params = wire.PaymentCreate(amount=100, currency="usd", capture_method=draw.choice(["automatic", "manual"]))
        params = replace(params, confirmation_method="manual" if seed % 2 else "automatic")
        payment = intents.create(id_at("pi_", now_ms * 1_000, 0), "acct_1", params, Cause(Source.REQUEST, 0, 0, 0))
        for _ in range(30):
            now_ms += draw.choice([1, 1, 1, 1, 1, 20_000, 4_000_000, 700_000_000])
            source = draw.choice([Source.REQUEST, Source.RESPONSE, *SOURCES]) if payment.operations else Source.REQUEST
            cause = Cause(source, now_ms * 1_000, now_ms, now_ms, "req_1" if source is Source.REQUEST else None)
            before = payment = replace(payment, signals=(), note=None)
            if source is Source.REQUEST:
                with contextlib.suppress(Refusal):
                    payment = request(draw, payment, cause)
            else:
                payment = (
                    time_passes(draw, payment, cause)
                    if source is Source.EXPIRY
                    else provider_result(draw, payment, cause)
                )
            check_step(before, payment)
            seen.update(payment.signals)
    edits = {Signal.CREATED, Signal.DESCRIBED, Signal.REVISED, Signal.METHOD_CLEARED, Signal.REFUND_DESCRIBED}
    of_sessions = {each for each in Signal if each.startswith("session_")}  # which have histories of their own
    assert set(Signal) - seen <= edits | {Signal.PREPARED} | of_sessions
