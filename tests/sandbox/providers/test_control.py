import asyncio
import time

import pytest

from adapters.vocabulary import Outcome, Reason, Step
from gateway.sandbox.providers import callback_sender, store
from gateway.sandbox.providers.behaviours import MAX_SCRIPTS, ORDINARY, Behaviours, Script

APPROVED, HARD = Outcome.APPROVED, Outcome.HARD_DECLINE


@pytest.mark.parametrize(
    ("decision", "truth"), [("approve", APPROVED), ("decline", HARD), ("ignore", Outcome.NOT_FOUND)]
)
@pytest.mark.parametrize("reply", ["hang", "reset", "html_502", "truncated", "unknown_code", "unavailable"])
async def test_a_broken_reply_is_unknown_whatever_the_provider_did(rig, reply, decision, truth):
    await rig.script("authorize", decision=decision, reply=reply)
    call = rig.call()
    assert (await rig.send(call, timeout_s=0.3)).outcome is Outcome.UNKNOWN
    assert (await rig.inquire(call)).outcome is truth
    if decision == "ignore":
        assert await rig.journal() == []
    else:
        assert (await rig.wait_for_notices(1))[0].result.outcome is truth


async def test_scripts_are_used_in_order_and_only_by_their_intent_and_operation(rig):
    await rig.script("inquiry", reply="not_found", times=2)
    await rig.script("inquiry", reply="unavailable")
    await rig.script("authorize", payment_intent="pi_other", decision="decline")
    call, _ = await rig.pay()
    assert [(await rig.inquire(call)).outcome for _ in range(4)] == ["not_found", "not_found", "unknown", "approved"]


async def test_a_script_cannot_capture_what_was_voided_while_it_was_pending(rig):
    attempt, _ = await rig.pay(capture=False)
    await rig.script("capture", decision="pending_then_approve", pending_ms=4_000)
    assert (await rig.then(attempt, Step.CAPTURE)).outcome is Outcome.PENDING
    await rig.then(attempt, Step.VOID)
    assert (await rig.wait_for_notices(1))[0].result.outcome is HARD
    await rig.script("capture", decision="approve")
    assert (await rig.then(attempt, Step.CAPTURE)).outcome is HARD


@pytest.mark.parametrize(("decision", "end"), [("pending_then_approve", APPROVED), ("pending_then_decline", HARD)])
async def test_an_early_callback_overtakes_a_pending_reply(rig, decision, end):
    await rig.script("authorize", decision=decision, callbacks="early")
    _, result = await rig.pay()
    assert (result.outcome, [notice.result.outcome for notice in rig.notices]) == (Outcome.PENDING, [end])


async def test_a_doubled_callback_has_one_event_id_and_two_nonces(rig):
    await rig.script("authorize", callbacks="twice")
    await rig.pay()
    first, second = await rig.wait_for_notices(2)
    assert first == second
    assert len(set(rig.nonces)) == 2


async def test_a_late_callback_waits(rig):
    await rig.script("authorize", callbacks="late")
    started = time.monotonic()
    await rig.pay()
    await rig.wait_for_notices(1)
    assert time.monotonic() - started >= 4.9


async def test_held_callbacks_go_only_on_release_in_the_order_asked(rig):
    await rig.pay()
    await rig.post("/disputes", status="open", amount=300, callbacks="held")
    await rig.post("/disputes", status="won", callbacks="held")
    assert await rig.gets_no_notices()
    released = await rig.post("/callbacks/release", order="reversed", times=2)
    assert [(n.dispute.status, n.dispute.amount) for n in rig.notices] == [("won", 300), ("open", 300)] * 2
    assert released["deliveries"] == [{"event": notice.event_id, "status": 200} for notice in rig.notices]
    assert await rig.post("/callbacks/release") == {"deliveries": []}


async def test_a_provider_can_be_set_to_send_its_callbacks_in_reverse_order_or_never(rig):
    await rig.set_behaviour(callbacks="never")
    await rig.script("authorize", reply="reset")
    await rig.pay()
    assert await rig.gets_no_notices()
    await rig.set_behaviour(callbacks="reversed")
    await rig.post("/disputes", status="open")
    await rig.post("/disputes", status="lost")
    assert [notice.dispute.status for notice in await rig.wait_for_notices(2)] == ["lost", "open"]


async def test_a_callback_is_tried_again_until_it_is_accepted(rig):
    rig.first_statuses = [503]
    await rig.pay()
    assert (await rig.post("/disputes"))["deliveries"][0]["status"] == 503
    first, second = await rig.wait_for_notices(2)
    await asyncio.sleep(0.7)  # past the next retry
    assert rig.notices == [first, first] == [second, second]


async def test_callbacks_are_bounded_in_tries_and_in_number(rig, monkeypatch):
    monkeypatch.setattr(callback_sender, "MAX_TRIES", 1)
    monkeypatch.setattr(store, "MAX_CALLBACKS", 2)
    rig.callback_status = 500
    await rig.script("authorize", callbacks="held", times=3)
    references = [(await rig.pay())[0].reference for _ in range(3)]
    await rig.post("/callbacks/release")
    await asyncio.sleep(0.5)  # past the first retry
    assert [notice.reference for notice in rig.notices] == references[1:]


def test_the_oldest_scripts_are_dropped():
    behaviours = Behaviours()
    for number in range(MAX_SCRIPTS + 1):
        behaviours.queue(Script(payment_intent=f"pi_{number}", operation="void", decision="decline"))
    assert behaviours.next_behaviour("card_a", "void", "pi_0") is ORDINARY
    assert behaviours.next_behaviour("card_a", "void", "pi_1").decision == "decline"


async def test_a_seeded_fault_affects_its_share_of_one_providers_requests_until_reset(rig):
    async def blamed(provider):
        return [(await rig.pay(provider=provider))[1].blames_provider for _ in range(20)]

    runs = []
    for _ in range(2):
        await rig.set_behaviour(fault={"decision": "soft_decline"}, probability=0.5, seed=1, operations=["authorize"])
        runs.append(await blamed("card_a"))
    assert runs[0] == runs[1]
    assert 0 < sum(runs[0]) == (await rig.control("GET", "/providers/card_a/behaviour"))["struck"] < 20
    assert not any(await blamed("card_b"))
    await rig.set_behaviour()
    assert not any(await blamed("card_a"))


async def test_latency_delays_the_reply(rig):
    await rig.set_behaviour(latency_ms=5_000)
    assert (await rig.send(rig.call(), timeout_s=0.3)).reason is Reason.TIMEOUT


async def test_a_dispute_needs_captured_money_and_stays_ended(rig):
    attempt, _ = await rig.pay(capture=False)
    assert "capture it first" in (await rig.post("/disputes", 400))["error"]["message"]
    await rig.then(attempt, Step.CAPTURE)
    assert (await rig.post("/disputes", status="lost"))["dispute"]["amount"] == 1099
    assert "already lost" in (await rig.post("/disputes", 400, status="won"))["error"]["message"]


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "named"),
    [
        ("POST", "/scripts", {"payment_intent": "pi", "operation": "pay"}, 400, "operation"),
        ("POST", "/scripts", {"payment_intent": "pi", "operation": "void", "replies": "hang"}, 400, "replies"),
        ("POST", "/scripts", {"payment_intent": "pi", "operation": "void", "reply": "not_found"}, 400, "ignore"),
        ("POST", "/scripts", {"payment_intent": "pi", "operation": "inquiry", "decision": "approve"}, 400, "reply"),
        ("PUT", "/providers/card_a/behaviour", {"probability": 2}, 400, "probability"),
        ("PUT", "/providers/card_z/behaviour", {}, 404, "card_a"),
        ("POST", "/disputes", [], 400, "object"),
        ("GET", "/journal?intent=pi", None, 400, "payment_intent"),
        ("GET", "/journal?payment_intent=", None, 400, "payment_intent"),
    ],
)
async def test_an_invalid_control_request_is_refused_with_its_mistake(rig, method, path, body, status, named):
    assert named in (await rig.control(method, path, body, status))["error"]["message"]
