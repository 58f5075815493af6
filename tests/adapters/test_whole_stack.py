"""A merchant's payments through the whole stack: to localstripe, and to stand-ins for Adyen and Razorpay.

This stack has what the shared one lacks: its logs go through Kafka, and it watches a folder for Adyen's files.
"""

import asyncio
import json
import re
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
import requests

from adapters import link
from gateway.books.settlement.reconciliation.matcher import open_matcher
from gateway.books.settlement.sources.api_fetcher import ReportFetcher
from gateway.books.settlement.sources.received_files import ReceivedFiles
from gateway.core.clock import Clock
from gateway.core.errors import Unavailable
from gateway.core.link import LinkClient
from gateway.payments.cde import CdeClient
from gateway.webhooks.event_types import CODES, MAX_TYPES
from loadtests.harness.stack import Stack, get, wait_for
from tests.adapters import canned
from tests.adapters.stand_in import running_localstripe, stand_in
from tests.support import stored
from tests.support.deployment import metrics_named
from tests.support.kafka import fresh_topics
from tests.support.shop import VISA, Shop, refused

PSP = "4111111111111111"  # Adyen's references can be all digits, and this one passes for a card number
ACCOUNTS = {"stripe": canned.STRIPE, "adyen": canned.ADYEN, "razorpay": canned.RAZORPAY}
RECON_PATH = "/v1/settlements/recon/combined"
RECON_PAGES = {}  # by query


def answer_as_adyen(request):
    if request.path == "/v72/payments":
        action = {"type": "redirect", "method": "GET", "url": request.body["returnUrl"] + "?redirectResult=passed"}
        return 200, {"resultCode": "RedirectShopper", "pspReference": PSP, "action": action}
    if request.path == "/v72/payments/details":
        return 200, {"resultCode": "Authorised", "pspReference": PSP, "amount": {"value": 109_900, "currency": "CLP"}}
    return 201, canned.adyen_received(request.body, request.path.rpartition("/")[2].upper(), PSP)


def answer_as_razorpay(request):
    if request.path == "/v1/orders":
        return 200, canned.razorpay_entity("order_1", "created", receipt=request.body["receipt"])
    if request.path == "/v1/payments/create/upi":
        return 200, {"razorpay_payment_id": "pay_1", "link": canned.UPI_LINK}
    if request.path == "/v1/orders/order_1/payments":
        return 200, {"items": [canned.razorpay_payment("failed")]}
    if (page := RECON_PAGES.get(request.path.removeprefix(f"{RECON_PATH}?"))) is not None:
        return 200, {"entity": "collection", "count": len(page), "items": page}
    return 504, {}


@pytest.fixture(scope="module")
def world(tmp_path_factory, brokers):
    with (
        running_localstripe(tmp_path_factory.mktemp("localstripe")) as stripe,
        stand_in(answer_as_adyen) as adyen,
        stand_in(answer_as_razorpay) as razorpay,
    ):
        places = {
            "stripe": (stripe.url, "eur"),
            "adyen": (f"{adyen.url}/v72", "clp"),
            "razorpay": (razorpay.url, "inr"),
        }
        providers = {
            name: {"adapter": name, "base_url": url, "currencies": [currency], "options": ACCOUNTS[name].options}
            for name, (url, currency) in places.items()
        }
        inbox = tmp_path_factory.mktemp("adyen")
        providers["adyen"]["settlement"] = {"place": {"type": "folder", "path": str(inbox)}, "quiet_s": 0.5}
        kafka = {"brokers": brokers, "topic_prefix": fresh_topics(brokers).topic_prefix}
        settings = {"providers": providers, "payments": {"first_inquiry_s": 0.3}, "kafka": kafka}
        with Stack(shards=1, settings=settings) as stack:
            for name, account in ACCOUNTS.items():
                stack.cli("providers", "credentials", "set", name, input=json.dumps(account.credentials))
            # An unsigned callback is refused once the CDE has the credentials with which to tell.
            wait_for(lambda: requests.post(f"{stack.api}/callbacks/razorpay", b"{}", timeout=30).status_code < 500)
            hook = {"url": f"{stack.api}/callbacks/stripe", "secret": canned.STRIPE.credentials["webhook_secret"]}
            requests.post(f"{stripe.url}/_config/webhooks/tillgate", hook, timeout=60).raise_for_status()
            yield SimpleNamespace(
                stack=stack, shop=Shop(stack), stripe=stripe, adyen=adyen, razorpay=razorpay, inbox=inbox
            )
            secrets = [VISA, *(secret for account in ACCOUNTS.values() for secret in account.credentials.values())]
            assert not [secret for secret in secrets if secret in stack.logs()]


def pay_by_stripe(world, number=VISA, **params):
    return world.shop.pay(world.shop.card(number), currency="eur", **params)


def at_stripe(world, kind, reference):
    """The one object that localstripe has for an operation of ours."""
    auth = (canned.STRIPE.credentials["secret_key"], "")
    listed = requests.get(f"{world.stripe.url}/v1/{kind}?limit=100", auth=auth, timeout=30).json()["data"]
    [found] = [each for each in listed if each["metadata"].get("tillgate_reference") == reference]
    return found


def call_back(world, provider, body, headers=None):
    return requests.post(f"{world.stack.api}/callbacks/{provider}", body, headers=headers, timeout=30).status_code


def test_stripe_takes_a_payment_and_a_refund_and_its_signed_event_is_applied(world):
    intent = pay_by_stripe(world)
    theirs = at_stripe(world, "payment_intents", intent.latest_charge)
    assert (intent.status, theirs["status"], theirs["amount"], theirs["currency"]) == (
        "succeeded",
        "succeeded",
        1099,
        "eur",
    )
    refund = world.shop.v1.refunds.create({"payment_intent": intent.id, "amount": 300})
    assert (refund.status, at_stripe(world, "refunds", refund.id)["amount"]) == ("succeeded", 300)
    sql = "SELECT body FROM callbacks WHERE state = 'applied' AND position($1::bytea IN body) > 0"
    [stored] = wait_for(lambda: world.stack.sql("control", sql, theirs["id"].encode()))
    assert theirs["client_secret"].encode() not in stored["body"]
    assert set((world.stripe.folder / "reached").read_text().split()) == {world.stack.api}
    assert (world.stripe.folder / "state").exists()


def test_stripe_declines_a_card(world):
    error = refused(pay_by_stripe, world, "4000000000000341", status=402)
    assert (error.code, error.payment_intent.status) == ("card_declined", "requires_payment_method")
    assert at_stripe(world, "payment_intents", error.charge)["latest_charge"]["status"] == "failed"


def test_stripe_holds_money_for_a_partial_capture_or_a_void(world):
    first, second = (pay_by_stripe(world, capture_method="manual") for _ in range(2))
    assert at_stripe(world, "payment_intents", first.latest_charge)["status"] == first.status == "requires_capture"
    assert world.shop.intents.capture(first.id, {"amount_to_capture": 700}).amount_received == 700
    assert at_stripe(world, "payment_intents", first.latest_charge)["latest_charge"]["amount_refunded"] == 399
    assert world.shop.intents.cancel(second.id).status == "canceled"
    assert at_stripe(world, "payment_intents", second.latest_charge)["status"] == "canceled"


@pytest.mark.parametrize(("passed", "status"), [("true", "succeeded"), ("false", "requires_payment_method")])
def test_stripes_challenge_decides_the_payment(world, passed, status):
    intent = pay_by_stripe(world, "4000002760003184", return_url="http://127.0.0.1/thanks")
    assert intent.status == "requires_action"
    page = intent.next_action.redirect_to_url.url
    requests.post(page, {"key": "pk_test_buyer", "success": passed}, timeout=30).raise_for_status()
    assert world.shop.becomes(intent, status).amount_received == (1099 if passed == "true" else 0)


def test_stripe_is_asked_after_each_lost_reply_and_does_nothing_twice(world):
    shop = world.shop
    intent = shop.becomes(pay_by_stripe(world, amount=3502, capture_method="manual"), "requires_capture")
    shop.intents.capture(intent.id, {"amount_to_capture": 2502})
    assert shop.becomes(intent, "succeeded").amount_received == 2502
    refund = shop.becomes(shop.v1.refunds.create({"payment_intent": intent.id, "amount": 1502}), "succeeded")
    assert at_stripe(world, "refunds", refund.id)["amount"] == 1502
    doubted = {each["kind"] for each in stored.operations(world.stack, intent.id).values() if each.get("doubted")}
    assert doubted >= {"authorize", "refund"}  # the capture's event may outrun its reply


def test_stripe_checks_a_card_that_is_being_saved(world):
    def save(number):
        return world.shop.v1.setup_intents.create({"payment_method": world.shop.card(number), "confirm": True})

    saved = save(VISA)
    assert saved.status == at_stripe(world, "setup_intents", saved.latest_attempt)["status"] == "succeeded"
    assert refused(save, "4000000000000002", status=402).code == "card_declined"


def test_adyen_is_sent_a_cards_updated_expiry_and_the_request_for_3d_secure(world):
    def sent(**params):
        intent = world.shop.pay(card, currency="clp", **params)
        [body] = [each.body for each in world.adyen.requests if each.body.get("reference") == intent.latest_charge]
        method = body["paymentMethod"]
        return method["number"], method["expiryMonth"], method["expiryYear"], body.get("authenticationData")

    card = world.shop.card()
    assert sent() == (VISA, "12", "2044", None)
    world.shop.v1.payment_methods.update(card, {"card": {"exp_month": 3, "exp_year": 2049}})
    asked = sent(payment_method_options={"card": {"request_three_d_secure": "any"}})
    assert asked == (VISA, "03", "2049", {"attemptAuthentication": "always"})


def test_adyen_takes_a_challenge_and_reports_the_rest_in_signed_batches(world):
    shop = world.shop

    def tell(*events):
        items = [canned.adyen_item(code, ref, "true", value, "CLP", psp, PSP) for code, ref, value, psp in events]
        assert call_back(world, "adyen", canned.encoded(canned.adyen_batch(*items))) == 200

    intent = shop.pay(currency="clp", capture_method="manual")
    assert requests.get(intent.next_action.redirect_to_url.url, timeout=30).status_code == 200
    assert shop.intents.capture(intent.id, {"amount_to_capture": 1000}).status == "processing"
    capture = world.adyen.requests[-1]
    assert (capture.path, capture.body["amount"]["value"]) == (f"/v72/payments/{PSP}/captures", 100_000)

    forged = canned.adyen_item("CAPTURE", capture.body["reference"], "false", 100_000, "CLP") | {"success": "true"}
    assert 400 <= call_back(world, "adyen", canned.encoded(canned.adyen_batch(forged))) < 500
    assert shop.intents.retrieve(intent.id).status == "processing"
    tell(
        ("AUTHORISATION", intent.latest_charge, 109_900, PSP),
        ("CAPTURE", capture.body["reference"], 100_000, "CAPTURES"),
    )
    assert shop.becomes(intent, "succeeded").amount_received == 1000

    refund = shop.v1.refunds.create({"payment_intent": intent.id, "amount": 300})
    assert refund.status == "pending"
    ends = [("REFUND", "succeeded"), ("REFUND_FAILED", "pending"), ("REFUND", "succeeded")]
    for code, status in (*ends, ("REFUNDED_REVERSED", "failed")):
        tell((code, world.adyen.requests[-1].body["reference"], 30_000, "REFUNDS"))
        shop.becomes(refund, status)

    tell(("CHARGEBACK", intent.latest_charge, 100_000, "DISPUTE"))
    [dispute] = shop.v1.disputes.list({"payment_intent": intent.id}).data
    assert dispute.amount == 1000
    assert refused(shop.v1.disputes.close, dispute.id).code == "operation_unsupported"
    tell(("SECOND_CHARGEBACK", intent.latest_charge, 100_000, "DISPUTE"))
    shop.becomes(dispute, "lost")

    capture_ref, refund_ref = capture.body["reference"], f"{refund.id}-refund"
    rows = [
        f"Settled,CAPTURES,{capture_ref},,1000.00,,980.00",
        f"Refunded,REFUNDS,{refund_ref},300.00,,300.00,",
        f"RefundedReversed,REFUNDS,{refund_ref},,300.00,,300.00",
        "Chargeback,DISPUTE,,1000.00,,1000.00,",
        "MerchantPayout,TX2XT,,,,,20.00",
    ]
    (world.inbox / "settlement_detail_report_batch_6.csv").write_text(
        "Psp Reference,Merchant Reference,Creation Date,Batch Number,Gross Currency,Net Currency,Type,"
        "Modification Reference,Modification Merchant Reference,Gross Debit (GC),Gross Credit (GC),Net Debit (NC),"
        "Net Credit (NC)\n"
        + "".join(f"{PSP},{intent.latest_charge},2027-01-12 10:15:00,6,CLP,CLP,{row}\n" for row in rows)
    )
    assert settled(world, "6") == [(each, "matched") for each in ("payment", "refund", "refund_reversal", "chargeback")]


def test_razorpay_can_capture_a_payment_that_it_called_failed_and_its_report_matches(world, tmp_path):
    shop = world.shop

    def tell(name, **entities):
        body = canned.razorpay_event(name, **entities)
        assert (
            call_back(world, "razorpay", body, canned.razorpay_signature(body) | {"x-razorpay-event-id": name}) == 200
        )

    intent = shop.pay_by_upi()
    assert intent.next_action.upi_handle_redirect_or_display_qr_code.link == canned.UPI_LINK
    tell("payment.failed", payment=canned.razorpay_payment("failed"))
    wait_for(lambda: sum(request.method == "GET" for request in world.razorpay.requests) > 1)
    tell("payment.authorized", payment=canned.razorpay_payment("authorized"))
    assert shop.intents.retrieve(intent.id).status == "requires_action"
    tell("payment.captured", payment=canned.razorpay_payment())
    assert shop.becomes(intent, "succeeded").amount_received == 1099

    refund = shop.v1.refunds.create({"payment_intent": intent.id, "amount": 300})  # which is answered 504
    assert refund.status == "pending"
    tell("refund.processed", refund=canned.razorpay_entity("rfnd_1", "processed", 300, receipt=refund.id))
    shop.becomes(refund, "succeeded")
    posted = [request.path for request in world.razorpay.requests if request.method == "POST"]
    assert posted == ["/v1/orders", "/v1/payments/create/upi", "/v1/payments/pay_1/refund"]

    unanswered = shop.v1.refunds.create({"payment_intent": intent.id, "amount": 200})  # which only the report shows
    item = {"currency": "INR", "created_at": 0, "settlement_id": "setl_0", "order_receipt": intent.latest_charge}
    out = item | {"type": "refund", "credit": 0, "payment_id": "pay_1"}
    items = [
        item | {"entity_id": "pay_1", "type": "payment", "amount": 1099, "fee": 26, "debit": 0, "credit": 1073},
        out | {"entity_id": "rfnd_1", "amount": 300, "debit": 300},
        out | {"entity_id": "rfnd_2", "amount": 200, "debit": 200},
        out | {"entity_id": "adj_1", "type": "adjustment", "dispute_id": "disp_1", "amount": 99, "debit": 99},
    ]
    (file := tmp_path / "report.json").write_text(json.dumps({"count": 4, "items": items}))
    assert world.stack.cli_json("settlement", "import", file, "--provider", "razorpay")["matched"] == 4
    assert shop.v1.refunds.retrieve(unanswered.id).status == "succeeded"


def settled(world, batch):
    sql = """SELECT type, state FROM settlement_lines WHERE type NOT IN ('fee', 'payout')
             AND batch = (SELECT id FROM settlement_batches WHERE name = $1 AND importing IS NULL) ORDER BY number"""
    return list(map(tuple, wait_for(lambda: world.stack.sql("books", sql, batch))))


def test_stripes_report_matches_by_its_own_references_alone(world, tmp_path):
    intent = pay_by_stripe(world, capture_method="manual")
    world.shop.intents.capture(intent.id, {"amount_to_capture": 700})
    refund = world.shop.v1.refunds.create({"payment_intent": intent.id, "amount": 300})
    paid, repaid = at_stripe(world, "payment_intents", intent.latest_charge), at_stripe(world, "refunds", refund.id)
    (file := tmp_path / "payout.csv").write_text(
        "automatic_payout_id,created_utc,currency,gross,fee,net,reporting_category,source_id,payment_intent_id\n"
        f"po_1,2027-01-12 10:15:00,eur,10.99,0.41,10.58,charge,{paid['latest_charge']['id']},{paid['id']}\n"
        f"po_1,2027-01-12 10:15:00,eur,-3.99,0.00,-3.99,partial_capture_reversal,re_0,{paid['id']}\n"
        f"po_1,2027-01-12 10:15:00,eur,-3.00,0.00,-3.00,refund,{repaid['id']},{paid['id']}\n"
    )
    world.stack.cli("settlement", "import", str(file), "--provider", "stripe")
    assert settled(world, "po_1") == [("payment", "matched"), ("refund", "matched")]


def test_adyens_report_is_imported_from_its_folder_and_matches_though_its_reference_looks_like_a_card(world):
    intent = world.shop.pay(currency="clp")
    requests.get(intent.next_action.redirect_to_url.url, timeout=30).raise_for_status()
    world.shop.becomes(intent, "succeeded")
    (world.inbox / "settlement_detail_report_batch_7.csv").write_text(
        "Psp Reference,Merchant Reference,Creation Date,Type,Modification Reference,Gross Currency,Gross Debit (GC),"
        "Gross Credit (GC),Net Currency,Net Debit (NC),Net Credit (NC),Batch Number\n"
        f"{PSP},{intent.latest_charge},2027-01-12 10:15:00,Settled,,CLP,,1099.00,CLP,,1080.00,7\n"
        ",,2027-01-13 05:00:00,MerchantPayout,TX1XT batch 7,CLP,,,CLP,1080.00,,7\n"
    )
    assert settled(world, "7") == [("payment", "matched")]


async def test_razorpays_report_is_fetched_page_by_page_through_the_cde(world):
    day, settings, clock = datetime.now(UTC).date() - timedelta(2), world.stack.settings, Clock()
    item = {"entity_id": "pay_0", "type": "payment", "debit": 0, "credit": 100, "amount": 100, "currency": "INR"}
    item |= {"created_at": 0, "settlement_id": None, "settled": False, "notes": "a buyer's name"}
    last = item | {"settlement_id": "setl_1", "settled": True, "order_receipt": VISA}
    client = LinkClient(settings.link, link.CdeReply)
    linking = asyncio.create_task(client.run())
    await client.wait_connected()
    async with open_matcher(settings, clock, bulk=True) as matcher:
        fetcher = ReportFetcher(
            ReceivedFiles(matcher, "razorpay", "api"), "razorpay", day, CdeClient(client).report_page, clock
        )
        for each in (day, day + timedelta(1), day + timedelta(2)):
            RECON_PAGES[f"{each:year=%Y&month=%m&day=%d}&count=1000&skip=0"] = [item] * 1_000 * (each == day)
        with pytest.raises(Unavailable, match="razorpay answered with HTTP 504"):
            await fetcher.poll()
        assert not await matcher.books.value("SELECT true FROM settlement_batches WHERE name = 'setl_1'")
        RECON_PAGES[f"{day:year=%Y&month=%m&day=%d}&count=1000&skip=1000"] = [last]
        await fetcher.poll()
        await fetcher.poll()
    page = await CdeClient(client).report_page(link.FetchReport("razorpay", day, 1))
    linking.cancel()
    assert (VISA.encode() in page.body, b"buyer" in page.body, page.is_last) == (False, False, True)
    assert sum(request.path.endswith("skip=1000") for request in world.razorpay.requests) == 3
    assert await asyncio.to_thread(settled, world, "setl_1") == [("payment", "unmatched")]


def test_a_payment_is_posted_and_announced_by_way_of_kafka_though_the_relay_is_killed(world):
    stack = world.stack
    stack.kill("relay")
    intent = pay_by_stripe(world)
    wait_for(lambda: stack.sql("books", "SELECT FROM transactions WHERE event_id LIKE $1", f"{intent.id}:%"))
    sql = "SELECT FROM log_events JOIN log USING (position) WHERE object_id = $1 AND list % $2 = $3"
    assert len(wait_for(lambda: stack.sql(0, sql, intent.id, MAX_TYPES, CODES["payment_intent.succeeded"]))) == 1
    assert stack.sql(0, "SELECT sum(records) FROM relay_receipts")[0][0] > 0
    for role in ("poster", "dispatcher", "scheduler", "collections"):
        assert 'tillgate_kafka_dropped_pages_total{log="shard 0"} 0.0' in get(f"{stack.info['ops'][role]}/metrics")


def test_every_metric_that_an_alert_or_an_autoscaler_names_is_exported(world):
    scraped = "".join(get(f"{url}/metrics") for url in world.stack.info["ops"].values())
    declared = re.findall(r"^# TYPE (\w+) (\w+)$", scraped, re.MULTILINE)
    parts = {name + part for name, kind in declared if kind == "histogram" for part in ("_bucket", "_count")}
    assert metrics_named() - {name for name, _ in declared} - parts == set()
    assert 'tillgate_check_passing{check="books"} 1.0' in scraped
