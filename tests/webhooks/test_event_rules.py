"""The rules that turn records into events, over histories that no simulator could give in the time."""

import hashlib
from collections import Counter

import msgspec
import pytest
import stripe

from adapters.vocabulary import Step
from gateway.events.objects import State
from gateway.events.records import Signal
from gateway.webhooks import event_types
from gateway.webhooks.event_rules import EVENTS_BY_SIGNAL, EventTimeline
from gateway.webhooks.objects import EventExtra
from gateway.webhooks.render import object_of, view_of
from gateway.wire.render import Renderer
from tests.webhooks.histories import is_at_rest, random_history

RENDER = Renderer(livemode=False)


@pytest.fixture(scope="module")
def timelines():
    emitted = [(EventTimeline(), list(random_history(seed))) for seed in range(600)]
    return [[(record, payment, timeline.apply(record)) for record, payment in steps] for timeline, steps in emitted]


def all_events(timelines):
    return [
        (record, payment, each) for timeline in timelines for record, payment, derived in timeline for each in derived
    ]


def as_the_api_shows(payment, now_ms):
    intent = payment.intent
    yield RENDER.intent(intent, None)
    for each in () if intent.is_setup else payment.operations:
        if each.kind is Step.AUTHORIZE:
            yield RENDER.charge(intent, each)
        elif each.kind is Step.REFUND:
            yield RENDER.refund(intent, payment.operation(each.attempt), each)
    for each in payment.disputes:
        yield RENDER.dispute(intent, payment.operation(each.attempt), each, now_ms)


def test_every_signal_is_mapped():
    assert set(EVENTS_BY_SIGNAL) == set(Signal)


def test_every_type_is_stripes_unless_it_is_listed_as_ours():
    [stripes] = [hint.__args__ for name, hint in stripe.Event.__annotations__.items() if name == "type"]
    assert set(event_types.TYPES) - set(stripes) == set(event_types.BEYOND_STRIPE)
    assert set(stripes) <= event_types.SUBSCRIBABLE


def test_a_type_keeps_the_code_under_which_it_is_stored():
    released = " ".join(event_types.TYPES[:39])
    assert hashlib.sha256(released.encode()).hexdigest()[:16] == "a952eb7ed3a4e832"
    assert len(event_types.CODES) == len(event_types.TYPES) <= event_types.MAX_TYPES


def test_the_catalogue_has_just_the_types_that_payments_give(timelines):
    others = event_types.matching(["customer.*", "payment_method.*", "payout.*", "balance.*", "webhook_endpoint.*"])
    others |= event_types.matching(["checkout.*", "product.*", "price.*"])
    assert {each.type for _, _, each in all_events(timelines)} == set(event_types.TYPES) - others


def test_whenever_no_call_is_in_flight_each_objects_last_event_shows_it_as_it_is(timelines):
    for timeline in timelines:
        last = {}
        for record, payment, derived in timeline:
            last |= {each.object_id: each.view.shape(RENDER) for each in derived}
            if is_at_rest(payment):
                assert last == {shape.id: shape for shape in as_the_api_shows(payment, record.at_ms)}


def test_no_event_shows_a_call_in_flight_as_a_wait(timelines):
    for _, payment, each in all_events(timelines):
        status = each.view.shape(RENDER).status
        assert status != "processing" or is_at_rest(payment)
        assert status != "pending" or payment.operation(each.object_id).state is not State.SENDING


def test_a_type_is_true_of_its_object_and_a_milestone_comes_once(timelines):
    statuses = {"payment_failed": "requires_payment_method", "amount_capturable_updated": "requires_capture"}
    statuses |= {name: name for name in ("processing", "requires_action", "succeeded", "canceled", "pending", "failed")}
    milestones = Counter()
    for _, _, each in all_events(timelines):
        name, status = each.type.rpartition(".")[2], each.view.shape(RENDER).status
        assert status == statuses.get(name, status)
        if name in ("created", "succeeded", "canceled", "pending", "failed", "captured", "closed", "expired"):
            milestones[each.object_id, name] += 1
    assert set(milestones.values()) == {1}


def test_stripes_companion_events_come_just_when_their_occasions_do(timelines):
    for timeline in timelines:
        for _, _, derived in timeline:

            def objects(*types, status=None, derived=derived):
                return [
                    e.object_id for e in derived if e.type in types and status in (None, e.view.shape(RENDER).status)
                ]

            assert objects("charge.refund.updated") == objects("refund.updated", "refund.failed")
            assert objects("charge.dispute.funds_withdrawn") == objects("charge.dispute.created")
            assert objects("charge.dispute.funds_reinstated") == objects("charge.dispute.closed", status="won")


def test_seq_continues_from_the_events_that_an_earlier_release_recorded(timelines):
    later_types, resumed = event_types.TYPES[39:], 0
    for timeline in timelines:
        past, rest = timeline[: len(timeline) // 2], timeline[len(timeline) // 2 :]
        emitted = [each.object_id for _, _, derived in past for each in derived]
        seqs = Counter(each.object_id for _, _, derived in past for each in derived if each.type not in later_types)
        (upgraded := EventTimeline()).resume([record for record, _, _ in past], seqs.items())
        for record, _, _ in rest:
            for each in upgraded.apply(record):
                resumed += seqs[each.object_id] < emitted.count(each.object_id)
                seqs[each.object_id] += 1
                assert each.seq == seqs[each.object_id]
    assert resumed


def test_an_event_is_rebuilt_from_its_record_and_an_ordinary_one_from_that_alone(timelines):
    for record, _, each in all_events(timelines):
        extra = each.view.extra(each.type, each.previous)
        stored = msgspec.json.decode(msgspec.json.encode(extra or EventExtra()), type=EventExtra)
        assert object_of(record, each.type, stored) == each.object_id
        assert view_of(record, each.type, each.object_id, stored).shape(RENDER) == each.view.shape(RENDER)
        assert extra is None or each.type not in ("payment_intent.created", "charge.succeeded", "charge.failed")
