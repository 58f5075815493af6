"""What a provider may yet resubmit, roll forward or reverse stays open, and the books follow however it ends."""

import json

import pytest

from loadtests.harness.stack import Stack, wait_for
from tests.support.shop import Shop, refused

DAY_S = 86_400
NET = 1_099 - 22 - 4  # less the fee and its tax


@pytest.fixture(scope="module")
def stack():
    with Stack(shards=1, workers=1, settings={"payments": {"first_inquiry_s": 0.3}}) as running:
        yield running


@pytest.fixture
def shop(stack):
    return Shop(stack, fresh=True)


def settle(shop, folder):
    """Imports all that the simulator has yet to settle, and gives how many of those lines did not match."""
    shop.stack.cli("sandbox", "settle", "--out", folder)
    done = shop.stack.cli_json("settlement", "import", folder / "card_a.csv", "--provider", "card_a")
    return done["unmatched"] + done["disputed"] + done["waiting"]


def comes_to(shop, account, amount):
    sql = "SELECT -coalesce(sum(amount), 0) FROM entries WHERE account = $1 AND holder = $2"
    wait_for(lambda: shop.stack.sql("books", sql, account, shop.merchant["id"])[0][0] == amount)


def violations(shop):
    found = json.loads(shop.stack.cli("audit", "--json", check=False).stdout)["violations"]
    return {(each["rule"], each["subject"]) for each in found}


def statuses(shop, things):
    return [getattr(shop.v1, f"{each.object}s").retrieve(each.id).status for each in things]


def intent_of(thing):
    return thing.payment_intent if thing.object == "refund" else thing.id


def one_of_each(shop, order, **behaviour):
    """A payment, a capture and a refund that the provider treats alike."""
    paid = shop.scripted(params={"order_reference": order}, **behaviour)
    held, other = shop.pay(capture_method="manual", amount=2_000), shop.pay()
    shop.script(held.id, "capture", **behaviour)
    shop.script(other.id, "refund", **behaviour)
    captured = shop.intents.capture(held.id, {"amount_to_capture": 1_099})
    return paid, captured, shop.v1.refunds.create({"payment_intent": other.id})


def release_callbacks_until(shop, things, wanted):
    def released():
        for each in things:
            shop.control("/callbacks/release", payment_intent=intent_of(each))
        return statuses(shop, things) == wanted

    wait_for(released)


def rejected(shop, order, decision, later_days=3):
    """As at Adyen, which cannot be asked."""
    things = one_of_each(shop, order, decision=decision, pending_ms=1, later_s=later_days * DAY_S, callbacks="held")
    assert [each.status for each in things] == ["succeeded"] * 3
    for each in things:
        shop.script(intent_of(each), "inquiry", reply="unavailable", times=10_000)
    release_callbacks_until(shop, things, ["processing", "processing", "pending"])
    return things


def cannot_be_doubled(shop, order, refund):
    assert refused(shop.pay, order_reference=order).code == "order_already_has_payment"
    assert refused(shop.v1.refunds.create, {"payment_intent": refund.payment_intent}).code == "charge_already_refunded"


def test_what_the_scheme_rejects_is_open_until_it_is_resubmitted_or_given_up(shop, tmp_path):
    again, no_callback = (rejected(shop, order, "reject_then_approve") for order in ("again", "unheard"))
    lost = rejected(shop, "lost", "reject_then_decline")
    cannot_be_doubled(shop, "lost", lost[2])
    assert refused(shop.v1.refunds.create, {"payment_intent": lost[0].id}).code == "payment_intent_unexpected_state"

    shop.stack.advance("4d")
    release_callbacks_until(shop, again, ["succeeded"] * 3)
    assert settle(shop, tmp_path) == 0
    assert statuses(shop, no_callback + lost) == ["succeeded"] * 3 + ["processing", "processing", "pending"]

    shop.stack.advance("7d")
    for each, end in zip(lost, ("canceled", "canceled", "failed"), strict=True):
        shop.becomes_in_time(each, end)
    assert shop.intents.retrieve(lost[1].id).amount_received == 0
    comes_to(shop, "merchant_pending", 7 * NET)
    comes_to(shop, "merchant_available", -2 * 1_099)
    events = wait_for(lambda: shop.v1.events.list({"type": "payment_intent.canceled"}).data[1:])
    assert events[0].data.object.id in (lost[0].id, lost[1].id)
    assert shop.pay(order_reference="lost").status == "succeeded"


def test_after_a_500_finding_nothing_is_never_final_by_time_alone(shop, tmp_path):
    forward = one_of_each(shop, "forward", decision="roll_forward", later_s=DAY_S, reply="server_error")
    back = one_of_each(shop, "back", decision="roll_back", reply="server_error")
    shop.script(forward[0].id, "void", decision="decline", times=3)
    shop.stack.advance("3h")
    shop.becomes_in_time(back[0], "canceled")  # because the provider has agreed to call it off
    assert [entry["approved"] for entry in shop.journal(back[0].id, "void")] == [True]
    assert statuses(shop, forward + back[1:]) == ["processing", "processing", "pending", "processing", "pending"]
    cannot_be_doubled(shop, "forward", forward[2])

    shop.stack.advance("1d")
    for each in forward:
        shop.becomes_in_time(each, "succeeded")
    assert settle(shop, tmp_path) == 0
    assert statuses(shop, back[1:]) == ["processing", "pending"]
    shop.stack.advance("7d")
    assert settle(shop, tmp_path) == 0
    assert statuses(shop, back[2:]) == ["failed"]
    shop.becomes_in_time(back[1], "canceled")
    comes_to(shop, "merchant_pending", 4 * NET)
    comes_to(shop, "merchant_available", -1_099)


def test_a_second_chargeback_after_a_win_takes_the_money_again(shop, tmp_path):
    def dispute(intent, status, **more):
        shop.control("/disputes", payment_intent=intent.id, status=status, **more)

    at_once, when_lost = shop.pay(), shop.pay()
    dispute(at_once, "won")
    dispute(when_lost, "won", deducted="when_lost")
    dispute(at_once, "lost", stage=2)
    dispute(when_lost, "lost", stage=2, callbacks="held")
    comes_to(shop, "merchant_available", -1_099)
    assert settle(shop, tmp_path) == 1  # the debit of a dispute that, for all we know, was won
    shop.control("/callbacks/release", payment_intent=when_lost.id)
    comes_to(shop, "merchant_available", -2 * 1_099)
    assert [each.status for each in shop.v1.disputes.list({"payment_intent": when_lost.id}).data] == ["lost", "won"]
    wait_for(lambda: not shop.stack.sql("books", "SELECT FROM settlement_lines WHERE state <> 'matched'"))


def test_the_audit_accepts_what_expired_and_reports_money_that_came_afterwards(shop, tmp_path):
    voided, unsent, unknown = (
        shop.pay(card, capture_method="manual") for card in ["pm_card_visa"] * 2 + ["pm_card_resetApproved"]
    )
    for each, decision in ((voided, "approve"), (unsent, "ignore"), (unknown, "ignore")):
        shop.script(each.id, "void", decision=decision, reply="reset")
        shop.script(each.id, "inquiry", reply="unavailable", times=10_000)
    for each in (voided, unsent):
        shop.intents.cancel(each.id)
    late = rejected(shop, "late", "reject_then_approve", later_days=60)
    wait_for(lambda: statuses(shop, [voided, unsent, unknown]) == ["canceled"] * 3 or shop.stack.advance("4d"))
    wait_for(lambda: statuses(shop, late) == ["canceled", "canceled", "failed"] or shop.stack.advance("1d"))
    assert violations(shop) == set()

    shop.stack.advance("60d")
    wait_for(lambda: all(shop.journal(intent_of(each))[-1]["approved"] for each in late))
    release_callbacks_until(shop, late, ["canceled", "canceled", "failed"])
    assert refused(shop.v1.refunds.create, {"payment_intent": intent_of(late[2])}).code == "charge_already_refunded"
    assert settle(shop, tmp_path) == 3
    assert violations(shop) == {("money_after_the_end", intent_of(each)) for each in late} | {
        ("journal_differs", late[1].id)
    }
    assert shop.stack.cli("books", "replay").returncode == 0
