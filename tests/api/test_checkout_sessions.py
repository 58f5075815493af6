"""Checkout Sessions through Stripe's SDK, paid as their page pays them."""

import json
import time
import typing
import uuid
from collections import Counter

import pytest
import requests
import stripe

from loadtests.harness.stack import wait_for
from tests.support.checkout import SUCCESS_URL, again, events_of, intent_of, line, new_session, pay, state, told
from tests.support.shop import VISA, Shop, at_once, refused

PATH = "/v1/checkout/sessions"
OPEN, PAID, UNPAID, EXPIRED = ("open", "unpaid"), ("complete", "paid"), ("complete", "unpaid"), ("expired", "unpaid")
MANUAL = {"capture_method": "manual"}
NOTE = {"key": "note", "type": "text", "label": {"type": "custom", "custom": "A note"}}
HARMLESS = {
    "locale": "de",
    "submit_type": "donate",
    "billing_address_collection": "required",
    "allow_promotion_codes": False,
    "phone_number_collection": {"enabled": True},
    "custom_text": {"submit": {"message": "<b>Ships</b> on Monday"}},
    "tax_id_collection": {"enabled": False},
    "invoice_creation": {"enabled": True},
    "after_expiration": {"recovery": {"enabled": True}},
    "consent_collection": {"promotions": "auto"},
    "branding_settings": {"button_color": "#000000", "logo": {"type": "url", "url": "https://shop.example/logo.png"}},
    "name_collection": {"individual": {"enabled": True}},
    "automatic_tax": {"enabled": False},
    "client_reference_id": "cart 7",
    "cancel_url": "https://shop.example/cart",
    "metadata": {"order": "7"},
}


@pytest.fixture(scope="module")
def shop(stack):
    return Shop(stack, fresh=True)


def expire(shop, session, **options):
    return shop.post(f"{PATH}/{session.id}/expire", **options)


def missing_fields(shown, path=""):
    """Those that the SDK's classes declare, at any depth. It raises on reading one that was not sent."""
    if isinstance(shown, stripe.StripeObject):
        declared = vars(type(shown)).get("__annotations__", {})
        for name in declared.keys() - {"deleted", "payment_method_options"}:  # whose keys depend on the object
            if name in shown:
                yield from missing_fields(shown[name], f"{path}.{name}")
            elif not name.startswith("_") and typing.get_origin(declared[name]) is not typing.ClassVar:
                yield f"{path}.{name}"


def includes(shown, sent):
    return all(includes(shown[name], each) for name, each in sent.items()) if isinstance(sent, dict) else shown == sent


def test_a_session_is_made_paid_and_refunded(shop):
    mug = line(1_099, 2, description="Blue", images=["https://shop.example/mug.png"], metadata={"sku": "m1"})
    data = {"description": "Order 7", "metadata": {"from": "checkout"}}
    session = new_session(shop, line_items=[mug, line(0, name="A card")], payment_intent_data=data, **HARMLESS)
    assert includes(session, HARMLESS | {"success_url": SUCCESS_URL, "amount_total": 2_198, "subscription": None})
    assert session.url.startswith(f"{shop.api}/checkout/{session.id}_secret_")
    assert (state(shop, session), session.expires_at - session.created) == (OPEN, 86_400)

    form = {"type": "card", "client_secret": intent_of(shop, session).client_secret}
    form |= {"card[number]": VISA, "card[exp_month]": 12, "card[exp_year]": 2044, "card[cvc]": "737"}
    form |= {"billing_details[email]": "buyer@example.com", "billing_details[address][city]": "Pune"}
    card = requests.post(
        f"{shop.cde}/v1/payment_methods", form, auth=(shop.merchant["publishable_key"], ""), timeout=30
    )
    assert pay(shop, session, card.json()["id"]).json()["status"] == "succeeded"

    done = again(
        shop, session, "line_items.data.price.product", "payment_intent.latest_charge", "total_details.breakdown"
    )
    assert (done.status, done.payment_status, done.url, done.customer) == (*PAID, None, None)
    assert (done.customer_details.email, done.customer_details.address.city) == ("buyer@example.com", "Pune")
    assert includes(done.payment_intent, data | {"amount_received": 2_198})
    first, second = done.line_items.data
    assert [(each.description, each.quantity, each.amount_total) for each in (first, second)] == [
        ("A mug", 2, 2_198),
        ("A card", 1, 0),
    ]
    assert includes(first.price.product, mug["price_data"]["product_data"])
    assert shop.v1.prices.retrieve(first.price.id).product == first.price.product.id
    done.payment_intent = None  # whose fields have a test of their own
    assert [*missing_fields(done), *missing_fields(first)] == []
    [event] = events_of(shop, session, "completed")
    assert event.data.object.to_dict() == again(shop, session).to_dict()
    assert shop.v1.refunds.create({"payment_intent": session.payment_intent}).amount == 2_198
    assert state(shop, session) == PAID


def test_a_setup_session_saves_a_card_for_a_new_customer(shop):
    session = new_session(shop, mode="setup", customer_creation="always", customer_email="new@example.com")
    assert (state(shop, session), session.payment_intent) == (("open", "no_payment_required"), None)
    assert pay(shop, session).json()["status"] == "succeeded"
    done = again(shop, session, "customer", "setup_intent.payment_method")
    assert (done.status, done.customer.email, done.amount_total) == ("complete", "new@example.com", None)
    assert done.setup_intent.customer == done.setup_intent.payment_method.customer == done.customer.id
    assert told(shop, session, "completed") == [("completed", "no_payment_required")]
    assert shop.pay(done.setup_intent.payment_method.id, customer=done.customer.id, off_session=True).amount_received


def test_a_customer_gets_the_details_that_it_lacks_or_that_the_shop_asked_for(shop):
    customer = shop.v1.customers.create({"name": "Before", "phone": "1"})
    changes = {"name": "auto"}
    session = new_session(shop, customer=customer.id, customer_update=changes, line_items=[line(currency="inr")])
    given = {"name": "After", "phone": "2", "email": "upi@example.com"}
    form = {f"payment_method_data[billing_details][{name}]": each for name, each in given.items()}
    shop.confirm_in_browser(intent_of(shop, session), **form, **{"payment_method_data[type]": "upi"})
    assert state(shop, session) == OPEN
    shop.answer_upi(intent_of(shop, session))
    assert told(shop, session, "completed") == [("completed", "paid")]
    assert includes(shop.v1.customers.retrieve(customer.id), given | {"phone": "1"})


def test_it_is_paid_only_with_an_address_that_the_shop_ships_to_and_reports_what_it_collected(shop):
    asked = {"consent_collection": {"terms_of_service": "required"}, "custom_fields": [NOTE | {"optional": True}]}
    session = new_session(shop, shipping_address_collection={"allowed_countries": ["IN"]}, **asked)

    def pay_to(country):
        return pay(shop, session, **{"shipping[name]": "A buyer", "shipping[address][country]": country})

    assert [each.json()["error"]["param"] for each in (pay(shop, session), pay_to("FR"))] == ["shipping"] * 2
    assert pay_to("IN").ok
    done = again(shop, session)
    assert includes(done.collected_information.shipping_details, {"name": "A buyer", "address": {"country": "IN"}})
    assert (done.consent.terms_of_service, done.custom_fields[0].text.value) == ("accepted", None)
    assert [*missing_fields(done), *missing_fields(done.custom_fields[0])] == []


@pytest.mark.parametrize("asked", [{"payment_intent_data": MANUAL}, {"payment_method_options": {"card": MANUAL}}])
def test_a_hold_is_not_paid_until_it_is_captured(shop, asked):
    session = new_session(shop, **asked)
    pay(shop, session)
    assert (state(shop, session), told(shop, session, "completed")) == (UNPAID, [("completed", "unpaid")])
    shop.intents.capture(session.payment_intent)
    assert state(shop, session) == PAID


@pytest.mark.parametrize(
    ("decision", "last", "end"),
    [("approve", "async_payment_succeeded", PAID), ("decline", "async_payment_failed", UNPAID)],
)
def test_an_unknown_outcome_completes_it_unpaid_and_ends_in_one_more_event(shop, decision, last, end):
    session = new_session(shop)
    shop.script(session.payment_intent, "authorize", decision=decision, reply="reset", callbacks="held")
    assert pay(shop, session).json()["status"] == "processing"
    assert expire(shop, session).json()["error"]["code"] == "checkout_session_unexpected_state"
    shop.control("/callbacks/release", payment_intent=session.payment_intent)
    assert told(shop, session, last) == [("completed", "unpaid"), (last, end[1])]
    pay(shop, session)
    assert (state(shop, session), len(shop.journal(session.payment_intent))) == (end, 1)


def test_a_decline_leaves_it_open_until_the_tenth(shop):
    session = new_session(shop)
    for count in range(1, 11):
        assert pay(shop, session, "pm_card_chargeDeclined").status_code == 402
        assert state(shop, session) == (EXPIRED if count == 10 else OPEN)
    assert told(shop, session, "expired") == [("expired", "unpaid")]


def test_once_expired_nothing_pays_it(shop):
    session, key = new_session(shop), uuid.uuid4().hex
    first, repeated, other = (expire(shop, session, idempotency_key=each) for each in (key, key, None))
    assert (first.json()["status"], repeated.json(), other.status_code) == ("expired", first.json(), 400)
    assert pay(shop, session).json()["status"] == "canceled"
    assert shop.enter_card(intent_of(shop, session)).status_code == 400
    assert (told(shop, session, "expired"), shop.journal(session.payment_intent)) == ([("expired", "unpaid")], [])


@pytest.mark.parametrize("void", [{}, {"decision": "decline"}])
def test_a_challenge_must_be_voided_before_it_expires(shop, void):
    session, key = new_session(shop), uuid.uuid4().hex
    pay(shop, session, "pm_card_authenticationRequired", return_url="https://shop.example/back")
    challenged = intent_of(shop, session)
    shop.script(challenged.id, "void", **void)
    answer = expire(shop, session, idempotency_key=key)
    if void:
        assert ("may yet succeed" in answer.text, state(shop, session)) == (True, OPEN)
        shop.answer_challenge(challenged)
        assert told(shop, session, "completed") == [("completed", "paid")]
    else:
        assert answer.json() == expire(shop, session, idempotency_key=key).json()
        assert (answer.json()["status"], shop.journal(challenged.id, "void")[0]["approved"]) == ("expired", True)


def test_tabs_and_expiries_at_once_leave_it_paid_once_or_never(shop):
    ends = Counter()
    for payers, expirers in [(6, 0), (0, 3), *[(4, 2)] * 6]:
        session = new_session(shop)
        intent = intent_of(shop, session)

        def act(place, session=session, intent=intent, expirers=expirers):
            if place < expirers:
                return expire(shop, session).ok
            shop.confirm_in_browser(intent, payment_method="pm_card_visa")
            return False

        expiries = sum(at_once(payers + expirers, act))
        end = wait_for(lambda session=session: (now := state(shop, session)) in (PAID, EXPIRED) and now)
        charges = sum(each["approved"] for each in shop.journal(intent.id))
        assert (charges, expiries) == ((1, 0) if end == PAID else (0, 1))
        assert len(events_of(shop, session, "completed" if end == PAID else "expired")) == 1
        ends[end] += 1
    assert ends.keys() == {PAID, EXPIRED}


def test_the_intents_own_routes_cannot_undercut_it(shop):
    session = new_session(shop)
    intent = session.payment_intent
    changes = {"amount": 1, "currency": "jpy", "capture_method": "manual", "payment_method": "pm_card_visa"}
    for name, value in (changes | {"customer": shop.v1.customers.create().id}).items():
        assert session.id in refused(shop.intents.update, intent, {name: value}).message
    assert session.id in refused(shop.intents.confirm, intent, {"payment_method": "pm_card_visa"}).message
    assert shop.intents.update(intent, {"metadata": {"note": "a"}, "amount": 1_099}).metadata.note == "a"
    assert shop.v1.checkout.sessions.update(session.id, {"metadata": {"b": "c"}}).metadata.to_dict() == {"b": "c"}
    shop.intents.cancel(intent)
    assert (state(shop, session), told(shop, session, "expired")) == (EXPIRED, [("expired", "unpaid")])


def test_deleting_its_customer_expires_it(shop):
    session = new_session(shop, customer=shop.v1.customers.create().id)
    shop.v1.customers.delete(session.customer)
    assert told(shop, session, "expired") == [("expired", "unpaid")]


def test_two_sessions_of_one_order_are_paid_once(shop):
    first, second = (new_session(shop, payment_intent_data={"order_reference": "cart 9"}) for _ in range(2))
    pay(shop, first)
    assert pay(shop, second).json()["error"]["code"] == "order_already_has_payment"


def priced(**changes):
    return {"line_items": [{"price_data": line()["price_data"] | changes, "quantity": 1}]}


@pytest.mark.parametrize(
    ("params", "param", "code"),
    [
        ({"mode": "subscription"}, "mode", "unsupported"),
        ({"subscription_data": {"trial_period_days": 7}}, "subscription_data", "unsupported"),
        (priced(recurring={"interval": "month"}), "line_items[0][price_data][recurring]", "unsupported"),
        ({"automatic_tax": {"enabled": True}}, "automatic_tax[enabled]", "unsupported"),
        ({"line_items": [line() | {"tax_rates": ["txr_1"]}]}, "line_items[0][tax_rates]", "unsupported"),
        ({"discounts": [{"coupon": "TEN"}]}, "discounts", "unsupported"),
        ({"allow_promotion_codes": True}, "allow_promotion_codes", "unsupported"),
        ({"shipping_options": [{"shipping_rate": "shr_1"}]}, "shipping_options", "unsupported"),
        ({"ui_mode": "embedded_page"}, "ui_mode", "unsupported"),
        ({"payment_intent_data": {"on_behalf_of": "acct_1"}}, "payment_intent_data[on_behalf_of]", "unsupported"),
        ({"custom_fields": [NOTE]}, "custom_fields[0]", "unsupported"),
        ({"line_items": []}, "line_items", "missing"),
        ({"line_items": [{"quantity": 1}]}, "line_items[0][price]", "missing"),
        ({"line_items": [line(quantity=0)]}, "line_items[0][quantity]", "invalid_integer"),
        ({"line_items": [line(-1)]}, "line_items[0][price_data][unit_amount]", "invalid_integer"),
        (
            priced(unit_amount=None, unit_amount_decimal="1.5"),
            "line_items[0][price_data][unit_amount_decimal]",
            "invalid",
        ),
        ({"mode": "setup", "line_items": [line()]}, "line_items", "invalid"),
        ({"currency": "eur"}, "line_items[0]", "invalid"),
        ({"payment_method_types": ["ideal", "upi"]}, "payment_method_types", "invalid"),
        ({"success_url": "javascript://x"}, "success_url", "invalid"),
        ({"expires_at": 1}, "expires_at", "invalid"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(shop, params, param, code):
    error = refused(new_session, shop, **params)
    assert (error.param, error.code) == (param, f"parameter_{code}")


def test_a_shop_may_ask_for_either_limit_of_time_and_for_ways_to_pay_that_are_not_here(shop):
    for life_s in (1_800, 86_400):
        expires_at = int(time.time()) + life_s
        session = new_session(shop, expires_at=expires_at, payment_method_types=["link", "card", "ideal"])
        assert (session.expires_at, session.payment_method_types) == (expires_at, ["card"])


def test_a_repeated_create_makes_nothing(shop):
    params, options = {"mode": "payment", "line_items": [line()]}, {"idempotency_key": uuid.uuid4().hex}
    first = shop.v1.checkout.sessions.create(params, options)
    pay(shop, first)
    assert shop.v1.checkout.sessions.create(params, options).to_dict() == first.to_dict()


def test_lists_filter_and_page_within_one_merchant(stack, shop):
    own = Shop(stack, fresh=True)
    customer = own.v1.customers.create({"email": "known@example.com"})
    paid, known, ended = (
        new_session(own, customer=customer.id),
        new_session(own, customer=customer.id),
        new_session(own),
    )
    pay(own, paid)
    expire(own, ended)

    def listed(by=own, **filters):
        return [each.id for each in by.v1.checkout.sessions.list(filters | {"limit": 2}).auto_paging_iter()]

    assert listed() == [ended.id, known.id, paid.id]
    assert [listed(status=each) for each in ("open", "complete", "expired")] == [[known.id], [paid.id], [ended.id]]
    assert listed(customer=customer.id) == listed(customer_details={"email": customer.email}) == [known.id, paid.id]
    assert listed(customer=customer.id, status="complete") == listed(payment_intent=paid.payment_intent) == [paid.id]
    assert listed(subscription="sub_1") == listed(created={"lt": paid.created}) == []
    assert listed(shop, customer=customer.id) == listed(shop, payment_intent=paid.payment_intent) == []
    for path in (paid.id, f"{paid.id}/line_items"):
        assert shop.request("GET", f"{PATH}/{path}").status_code == 404
    assert expire(shop, known).status_code == 404
    assert own.request("GET", f"{PATH}/cs_{own.create().id[3:]}").status_code == 404


def test_a_hundred_line_items_come_back_in_order(shop):
    session = new_session(shop, line_items=[line(amount, description="Blue") for amount in range(100)])
    items = shop.v1.checkout.sessions.line_items
    everything = list(items.list(session.id, {"limit": 60}).auto_paging_iter())
    assert [each.amount_total for each in everything] == list(range(100))
    before = items.list(session.id, {"limit": 2, "ending_before": everything[5].id})
    assert ([each.amount_total for each in before.data], before.has_more) == ([3, 4], True)


def test_a_key_needs_the_scope_and_explain_takes_the_sessions_id(stack, shop):
    session = new_session(shop)
    issued = stack.cli_json("merchants", "keys", "issue", shop.merchant["id"], "--scope", "checkout_sessions:read")

    def get(path, key=issued["key"]):
        return shop.request("GET", path, key=key).status_code

    assert [get(f"{PATH}/{session.id}{end}") for end in ("", "/line_items", "?expand[]=payment_intent")] == [
        200,
        200,
        403,
    ]
    assert [get("/v1/prices"), get(PATH, shop.merchant["publishable_key"])] == [403, 401]
    assert expire(shop, session, key=issued["key"]).status_code == 403
    report = json.loads(stack.cli("explain", session.id, "--json").stdout)
    assert includes(report["payment"], {"checkout_session": session.id, "session_status": "open, unpaid"})
    assert report["pending"]["expires"]
