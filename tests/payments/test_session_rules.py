"""A Checkout Session under any order of requests, providers' results and time."""

import contextlib
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from adapters.vocabulary import Outcome, Result, Step
from gateway.core.errors import Refusal
from gateway.core.ids import id_at
from gateway.events.catalog import LineItem, Price
from gateway.events.objects import OPEN_STATES, SessionStage, State, Status
from gateway.events.records import Payment, PaymentRecord, Signal, Source
from gateway.payments.checks.records import check_payment
from gateway.payments.lifecycle import Cause
from gateway.payments.recovery import rules as recovery
from gateway.payments.rules import attempts, expiry, intents, outcomes, sessions
from gateway.webhooks.event_rules import EventTimeline
from gateway.webhooks.objects import NO_EXTRA
from gateway.webhooks.render import object_of, view_of
from gateway.wire import params as wire
from gateway.wire.amounts import MAX_AMOUNT
from gateway.wire.checkout_params import PaymentIntentData, SessionCreate
from gateway.wire.checkout_shapes import render_session
from gateway.wire.render import Renderer
from tests.payments.test_lifecycle import CAPABILITIES, LIMITS, confirmed, provider_result, request, time_passes

START_MS = 10**12
FEW_DECLINES = replace(LIMITS, max_failed_confirms=2)
RENDER = Renderer(livemode=False)
SOURCES = [Source.REQUEST, Source.RESPONSE, Source.CALLBACK, Source.INQUIRY, Source.RECONCILIATION, Source.EXPIRY]
SUCCEEDED, FAILED = "async_payment_succeeded", "async_payment_failed"


def at(now_ms, source=Source.REQUEST):
    return Cause(source, now_ms * 1_000, now_ms, now_ms, f"req_{now_ms}" if source is Source.REQUEST else None)


def item(unit_amount, quantity=1, currency="usd"):
    return LineItem("li_1", Price("price_1", "acct_1", 1, "prod_1", unit_amount, currency), quantity, "A mug")


def new(*items, mode="payment", **params):
    intent_id = id_at("seti_" if mode == "setup" else "pi_", START_MS * 1_000, 0)
    return sessions.create(intent_id, "acct_1", SessionCreate(mode=mode, **params), items, None, at(START_MS))


def committed(before, after, cause):
    """What the engine commits: the record, and the payment that it leaves."""
    after = sessions.follow(before, after, cause, FEW_DECLINES)
    intent = replace(after.intent, seq=before.intent.seq + 1)
    operations = tuple(each for each in after.operations if each not in before.operations)
    disputes = tuple(each for each in after.disputes if each not in before.disputes)
    record = PaymentRecord(after.signals, intent, operations, disputes, source=cause.source, at_ms=cause.at_ms)
    return record, Payment(intent, after.operations, after.disputes)


def next_step(draw, payment, cause):
    if cause.source is Source.REQUEST:
        edit = wire.PaymentUpdate(amount=draw.choice([100, 1]), description="A note")
        if (chance := draw.random()) < 0.06:
            return sessions.expire(payment, cause)
        if chance < 0.15 and not payment.intent.is_setup:
            return intents.edit(payment, edit, cause)
        return request(draw, payment, cause)
    if cause.source is Source.EXPIRY and attempts.is_startable(payment.intent):
        return sessions.expire_if_due(payment, cause)
    if not payment.operations:
        return payment
    if cause.source is not Source.EXPIRY:
        return provider_result(draw, payment, cause)
    if payment.intent.is_setup:  # which silence may end, since it takes no money
        return expiry.expire(payment, replace(CAPABILITIES, steps=frozenset()), cause)
    return time_passes(draw, payment, cause)


def random_history(seed):
    draw, now_ms = random.Random(seed), START_MS
    data = PaymentIntentData(capture_method=draw.choice(["automatic", "manual"]))
    payment = new(item(25, 4), payment_intent_data=data) if seed % 6 else new(mode="setup")
    record, payment = committed(payment, payment, at(now_ms))
    yield record, payment
    for _ in range(30):
        now_ms += draw.choice([1] * 12 + [20_000, 20_000, 4_000_000, 700_000_000])
        cause = at(now_ms, draw.choice([Source.REQUEST, Source.RESPONSE, *SOURCES]))
        with contextlib.suppress(Refusal):
            if (after := next_step(draw, payment, cause)).signals:
                record, payment = committed(payment, after, cause)
                yield record, payment


@pytest.fixture(scope="module")
def histories():
    return [list(random_history(seed)) for seed in range(1_200)]


def test_a_session_is_paid_once_and_expires_only_when_nothing_can_pay_it(histories):
    for history in histories:
        statuses = []
        for record, payment in history:
            intent, shown = payment.intent, render_session(payment.intent, "url", False)
            tries = [each for each in payment.operations if each.kind is Step.AUTHORIZE]
            live = [each for each in tries if each.state is not State.FAILED]
            assert len(live) <= 1
            assert shown.amount_total == (None if intent.is_setup else 100)
            assert not (live and shown.status == "expired")
            assert (shown.url is not None) == (shown.status == "open")
            rejected = any(each.resubmitting and each.kind is not Step.REFUND for each in payment.operations)
            assert (shown.payment_status == "paid") == (intent.amount_received > 0 and not rejected)
            if any(each.state in (State.UNKNOWN, State.SUCCEEDED) for each in tries):
                assert shown.status == "complete"
            if Signal.CONFIRMED in record.signals:
                assert (statuses[-1], record.at_ms < shown.expires_at * 1_000) == ("open", True)
            if attempts.is_startable(intent):
                assert (shown.status, expiry.expiry_due_ms(intent)) == ("open", shown.expires_at * 1_000)
                assert intent.failed_confirms < FEW_DECLINES.max_failed_confirms
            assert not statuses or statuses[-1] in ("open", shown.status)
            statuses.append(shown.status)
        findings = check_payment([record for record, _ in history], history[-1][1])
        assert [each for each in findings if each.rule in ("checkout_session", "lifecycle")] == []


def test_a_session_ends_with_one_event_and_an_unknown_outcome_with_one_more(histories):
    stories = Counter()
    for history in histories:
        timeline, story, waited = EventTimeline(), [], False
        for record, payment in history:
            for event in timeline.apply(record):
                if event.type.startswith("checkout.session."):
                    story.append(event.type.removeprefix("checkout.session."))
                    waited = waited or payment.intent.status is Status.PROCESSING
                    assert (event.object_id, event.seq) == (payment.intent.session.id, len(story))
                    assert event.view.extra(event.type, None) is None
                    stored = view_of(record, event.type, object_of(record, event.type, NO_EXTRA), NO_EXTRA)
                    assert stored.shape(RENDER) == render_session(payment.intent, None, False)
            if story[-1:] == [FAILED]:
                assert (payment.intent.status, payment.intent.amount_received) == (Status.CANCELED, 0)
            is_open = any(each.state in OPEN_STATES for each in payment.operations)
            assert len(story) == 2 or not waited or is_open
        assert waited or len(story) < 2
        assert bool(story) == (payment.intent.session.status != "open")
        stories[tuple(story)] += 1
    assert set(stories) == {(), ("expired",), ("completed",), ("completed", SUCCEEDED), ("completed", FAILED)}
    assert min(stories.values()) > 10


def test_the_histories_reach_every_way_for_a_session_to_close(histories):
    records = [record for history in histories for record, _ in history]
    closings = {(r.signals[0], r.signals[-1]) for r in records if Signal.SESSION_CLOSED in r.signals}
    assert {
        (Signal.SESSION_CLOSED, Signal.SESSION_EXPIRED),  # by the clock
        (Signal.DECLINED, Signal.SESSION_EXPIRED),  # by too many declines
        (Signal.DECLINED, Signal.SESSION_FAILED),
    } <= closings
    assert {Signal.CAPTURE_REVERSED, Signal.RECAPTURED, Signal.VOIDED} <= {s for r in records for s in r.signals}


def test_an_edit_closes_a_session_that_is_already_over_the_limit_on_declines():
    """As after a recovery, or once the operator has lowered the limit."""
    _, idle = committed(first := new(item(100)), first, at(START_MS))
    idle, now = replace(idle, intent=replace(idle.intent, failed_confirms=3)), at(START_MS + 1)
    record, _ = committed(idle, sessions.describe(idle, wire.Annotating(metadata={"a": "b"}), now), now)
    assert record.signals == (Signal.DESCRIBED, Signal.SESSION_CLOSED, Signal.SESSION_EXPIRED)


def test_a_recovery_lets_an_open_attempt_finish_and_no_new_one_start():
    _, idle = committed(first := new(item(100)), first, at(START_MS))
    now = at(START_MS + 5, Source.RECOVERY)
    step = recovery.next_change(idle, [], None, now, LIMITS)
    _, closed = committed(idle, step.after, now)
    assert isinstance(recovery.next_change(closed, [], None, now, LIMITS), recovery.RemainingConflicts)
    with pytest.raises(Refusal, match="has expired"):
        committed(closed, confirmed(closed, attempts.ConfirmOptions(), at(START_MS + 6)), at(START_MS + 6))

    _, sending = committed(idle, confirmed(idle, attempts.ConfirmOptions(), at(START_MS + 1)), at(START_MS + 1))
    _, doubted = committed(sending, recovery.next_change(sending, [], None, now, LIMITS).after, now)
    assert doubted.intent.session.stage is SessionStage.AWAITING
    later = at(START_MS + 9, Source.INQUIRY)
    paid = outcomes.apply_result(doubted, doubted.intent.attempt, Result(Outcome.APPROVED), later, LIMITS)
    assert committed(doubted, paid, later)[0].signals == (Signal.PAID, Signal.SESSION_SUCCEEDED)


@pytest.mark.parametrize(
    ("items", "total"),
    [
        ([item(1_099, 3), item(0, 5), item(1)], 3_298),
        ([item(MAX_AMOUNT)], MAX_AMOUNT),
        ([item(500, 3, "isk")], 150_000),  # two decimals on the wire, and none inside
    ],
)
def test_the_total_is_the_sum_of_the_lines(items, total):
    assert render_session(new(*items).intent, None, False).amount_total == total


@pytest.mark.parametrize(
    ("items", "code", "param"),
    [
        ([item(MAX_AMOUNT), item(1)], "amount_too_large", "line_items"),
        ([item(999_999_999_999, 999_999, "inr")] * 100, "amount_too_large", "line_items"),
        ([item(0)], "amount_too_small", "line_items"),
        ([item(1), item(1, 1, "eur")], "parameter_invalid", "line_items[1]"),
    ],
)
def test_a_total_that_cannot_be_charged_is_refused(items, code, param):
    with pytest.raises(Refusal) as refusal:
        new(*items)
    assert (refusal.value.code, refusal.value.param) == (code, param)
