"""Random requests, provider behaviours and callback orders, against the real stack and the providers' journal."""

import uuid

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from loadtests.harness.stack import wait_for
from tests.support import stored
from tests.support.shop import at_once

AMOUNT = 1_000
CARDS = ["pm_card_visa"] * 4 + [
    *("pm_card_chargeDeclined", "pm_card_softDeclineOnce", "pm_card_authenticationRequired", "pm_card_resetApproved"),
    *("pm_card_pendingRefund", "pm_card_refundFail", "upi"),
]
BEHAVIOURS = st.just({}) | st.fixed_dictionaries(
    {
        "decision": st.sampled_from(
            ["approve", "approve", "decline", "soft_decline", "pending_then_approve", "pending_then_decline", "ignore"]
        ),
        "reply": st.sampled_from(["normal", "normal", "reset", "html_502", "truncated", "unknown_code"]),
        "callbacks": st.sampled_from(["none", "prompt", "early", "twice", "held"]),
        "pending_ms": st.sampled_from([1, 50]),
    }
)
REPEATS = st.sampled_from(["once", "once", "same key", "other keys"])


def money_at_the_provider(shop, intent_id):
    entries = shop.journal(intent_id)
    live = [entry for entry in entries if entry["operation"] == "authorize" and entry["live"]]
    refunds = [entry for entry in entries if entry["operation"] == "refund" and entry["status"] != "declined"]
    return live, sum(entry["captured"] for entry in live), sum(entry["amount"] for entry in refunds)


def machine(shop, intents):
    class OnePayment(RuleBasedStateMachine):
        @initialize(
            capture_method=st.sampled_from(["automatic", "manual"]), card=st.sampled_from(CARDS), behaviour=BEHAVIOURS
        )
        def create(self, capture_method, card, behaviour):
            self.intent = shop.create(amount=AMOUNT, currency="inr", capture_method=capture_method)
            self.path = f"/v1/payment_intents/{self.intent.id}"
            intents.append(self.intent)
            self.confirm(card, behaviour, "once")

        def send(self, operation, path, form, behaviour, repeats):
            if behaviour:
                shop.script(self.intent.id, operation, **behaviour)
            key = str(uuid.uuid4())
            keys = {"once": [key], "same key": [key] * 3, "other keys": [f"{key} {n}" for n in range(3)]}[repeats]
            for answer in at_once(len(keys), lambda place: shop.post(path, form, idempotency_key=keys[place])):
                assert answer.status_code in (200, 400, 402), answer.text

        @rule(card=st.sampled_from(CARDS), behaviour=BEHAVIOURS, repeats=REPEATS)
        def confirm(self, card, behaviour, repeats):
            form = {"payment_method_data[type]": "upi"} if card == "upi" else {"payment_method": card}
            self.send("authorize", f"{self.path}/confirm", form, behaviour, repeats)

        @rule(amount=st.sampled_from([600, AMOUNT]), behaviour=BEHAVIOURS, repeats=REPEATS)
        def capture(self, amount, behaviour, repeats):
            self.send("capture", f"{self.path}/capture", {"amount_to_capture": amount}, behaviour, repeats)

        @rule(behaviour=BEHAVIOURS, repeats=REPEATS)
        def cancel(self, behaviour, repeats):
            self.send("void", f"{self.path}/cancel", {}, behaviour, repeats)

        @rule(amount=st.sampled_from([250, 600, AMOUNT]), behaviour=BEHAVIOURS, repeats=REPEATS)
        def refund(self, amount, behaviour, repeats):
            self.send("refund", "/v1/refunds", {"payment_intent": self.intent.id, "amount": amount}, behaviour, repeats)

        @rule(result=st.sampled_from(["complete", "fail"]))
        def buyer_acts(self, result):
            intent = shop.intents.retrieve(self.intent.id)
            if intent.next_action:
                (shop.press if "redirect_to_url" in intent.next_action else shop.answer_upi)(intent, result)

        @rule(order=st.sampled_from(["forward", "reversed"]), times=st.integers(1, 2))
        def held_callbacks_arrive(self, order, times):
            released = shop.control("/callbacks/release", payment_intent=self.intent.id, order=order, times=times)
            assert {delivery["status"] for delivery in released["deliveries"]} <= {200}

        @rule(reply=st.sampled_from(["not_found", "unavailable", "html_502"]))
        def an_inquiry_misleads(self, reply):
            shop.script(self.intent.id, "inquiry", reply=reply)

        @invariant()
        def charged_once_and_never_refunded_more(self):
            live, captured, refunded = money_at_the_provider(shop, self.intent.id)
            assert len(live) <= 1
            assert refunded <= captured

    return OnePayment


def still_pending(shop, intents):
    operations = stored.operations(shop.stack, *(intent.id for intent in intents)).values()
    return [each for each in operations if each["state"] not in ("succeeded", "failed")]


def test_no_history_charges_twice_refunds_too_much_or_stays_pending(own):
    intents = []
    quick = settings(
        max_examples=60,
        stateful_step_count=10,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],  # the processes race one another, so a failure would not shrink
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(machine(own, intents), settings=quick)

    for intent in intents:
        own.control("/callbacks/release", payment_intent=intent.id)
    # The settlement file lists all that was paid, and for some payments it is the only result that ever comes.
    paid = {entry["reference"] for entry in own.stack.journal() if entry["approved"] and not entry.get("voided")}
    for row in still_pending(own, intents):
        if row["id"] in paid:
            line = {"provider": row["provider"], "reference": row["id"], "amount": row["amount"], "currency": "inr"}
            own.reconcile([line | {"type": "settled"}])

    def closes():
        own.stack.advance("2h")
        return not still_pending(own, intents)

    wait_for(closes)
    ends = set()
    for intent in intents:
        intent = own.intents.retrieve(intent.id, {"expand": ["latest_charge"]})
        live, captured, refunded = money_at_the_provider(own, intent.id)
        assert bool(live) == (intent.status in ("succeeded", "requires_capture")), intent.id
        assert intent.amount_received == captured, intent.id
        assert (intent.latest_charge.amount_refunded if intent.latest_charge else 0) == refunded, intent.id
        ends.add((intent.status, refunded > 0))
    assert {("succeeded", True), ("succeeded", False), ("canceled", False)} <= ends
