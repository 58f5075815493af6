"""`tillgate explain`."""

import requests

from gateway.core.ids import id_at
from loadtests.harness.stack import wait_for
from tests.support.shop import Shop
from tests.webhooks.merchant_view import caught_up


def test_every_id_of_a_payment_gives_the_same_full_report(stack):
    shop = Shop(stack, fresh=True)  # with no endpoint, so that no delivery adds to the report
    intent = shop.intents.capture(shop.pay("pm_card_softDeclineOnce", capture_method="manual").id)
    refund = shop.v1.refunds.create({"payment_intent": intent.id, "amount": 100})
    shop.control("/disputes", payment_intent=intent.id)
    caught_up(shop)
    wait_for(lambda: len(stack.cli_json("explain", intent.id)["ledger"]["transactions"]) == 3)
    report = stack.cli_json("explain", intent.id)
    first, second, capture, _ = report["operations"]
    assert (first["outcome"], first["raw_code"], second["state"]) == ("soft_decline", "91", "succeeded")
    assert first["provider"] != second["provider"]
    assert [(each["source"], each["signals"][-1]) for each in report["timeline"]] == [
        *(("request", "confirmed"), ("response", "failed_over"), ("response", "authorized")),
        *(("request", "capture_started"), ("response", "captured")),
        *(("request", "refund_started"), ("response", "refunded"), ("callback", "dispute_opened")),
    ]
    assert [each["hash"] for each in report["callbacks"]] == [report["timeline"][-1]["evidence"]]
    for other in (first["id"], capture["id"], refund.id, report["disputes"][0]["id"]):
        assert stack.cli_json("explain", other) == report
    text = stack.cli("explain", f" {intent.id}\n").stdout
    for said in ("raw code 91", "callback: dispute_opened", report["callbacks"][0]["hash"], "1.00 USD refunded"):
        assert said in text


def test_an_unknown_outcome_says_when_it_will_next_be_asked_about(stack, shop):
    setup = shop.v1.setup_intents.create({"payment_method": "pm_card_resetApproved", "confirm": True})
    report = stack.cli_json("explain", setup.id)
    assert (report["payment"]["object"], report["payment"]["status"]) == ("setup_intent", "processing")
    assert report["pending"]["operations"] == [report["operations"][0]["id"]]
    assert report["pending"]["next_inquiry"] > report["timeline"][-1]["at"]
    assert "will next be asked at" in stack.cli("explain", report["operations"][0]["id"]).stdout


def test_an_ignored_transition_is_shown_with_its_note(stack, shop):
    intent = shop.create(capture_method="manual")
    shop.script(intent.id, "authorize", callbacks="held")
    shop.script(intent.id, "inquiry", reply="unavailable", times=20)
    how = {"payment_method": "pm_card_authenticationRequired", "return_url": "https://shop.example/back"}
    challenge = shop.intents.confirm(intent.id, how).next_action.redirect_to_url.url
    requests.post(challenge, {"result": "complete"}, allow_redirects=False, timeout=30)
    charge = shop.intents.cancel(intent.id).latest_charge
    shop.control("/callbacks/release", payment_intent=intent.id)
    text = stack.cli("explain", intent.id).stdout
    assert "callback: ignored_transition -> canceled" in text
    assert f"ignored: approved for {charge}, which had already failed" in text


def test_a_merchants_text_cannot_drive_the_terminal_or_forge_a_line(stack, shop):
    hostile = "café [red]\x1b[2J\x9b1A\u202e\r\nPending"
    intent = shop.create(description=hostile, metadata={"a\x1b": hostile})
    text, as_json = stack.cli("explain", intent.id).stdout, stack.cli("explain", intent.id, "--json").stdout
    assert r"description: café [red]\x1b[2J\x9b1A\u202e\r\nPending" in text
    assert (text + as_json).replace("\n", "").isprintable()
    assert stack.cli_json("explain", intent.id)["payment"]["description"] == hostile


def test_what_is_not_a_payment_is_refused_with_the_reason(stack, shop):
    for given, status, saying in (
        (shop.create().client_secret, 2, "not an id"),
        (id_at("pi_", 1, 0), 1, "No such payment"),
        (id_at("ch_", 1, 99), 1, "No such payment"),
        (shop.v1.customers.create().id, 1, "not part of a payment"),
    ):
        done = stack.cli("explain", given, check=False)
        assert (done.returncode, done.stdout) == (status, ""), done.stderr
        assert saying in done.stderr
