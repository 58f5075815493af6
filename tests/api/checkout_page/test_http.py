"""The page as a server answers it: its headers, its key, and what it says of a session that is over."""

import re
from types import SimpleNamespace

import pytest
import requests

from gateway.core.errors import Refusal
from gateway.payments.checkout_sessions import CheckoutSessions
from gateway.wire.checkout_params import SessionCreate
from loadtests.harness.stack import wait_for
from tests.support.shop import VISA, refused


def get(url):
    return requests.get(url, allow_redirects=False, timeout=30)


def credentials(session):
    return re.search(r'data-key="(\w+)" data-client-secret="(\w+)"', get(session.url).text).groups()


def confirm(shop, session, method):
    key, secret = credentials(session)
    form = {"client_secret": secret, "payment_method": method}
    return shop.post(f"/v1/payment_intents/{session.payment_intent}/confirm", form, key=key)


def heading(session):
    return re.search("<h1>(.*?)</h1>", get(session.url).text)[1]


def test_every_answer_is_private_and_cannot_be_framed(new_session):
    url = new_session().url
    answers = [get(each) for each in (url, f"{url}/state", f"{url}/result", url[:-1], f"{url[:-1]}/result")]
    assert [answer.status_code for answer in answers] == [200, 200, 303, 404, 404]
    for answer in answers:
        policy = answer.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert (answer.headers["Referrer-Policy"], answer.headers["Cache-Control"]) == ("no-referrer", "no-store")
    assert "unsafe" not in answers[0].headers["Content-Security-Policy"]
    assert "This link does not work" in answers[3].text


def test_neither_the_sessions_id_nor_its_client_secret_opens_the_page(new_session, shop):
    session = new_session()
    for token in (session.id, credentials(session)[1]):
        assert get(f"{shop.api}/checkout/{token}").status_code == 404


def test_the_pages_key_is_good_for_its_own_intent_and_nothing_else(new_session, shop):
    session, other = new_session(), shop.create()
    key, secret = credentials(session)
    card = {"type": "card", "card[number]": VISA, "card[exp_month]": 12, "card[exp_year]": 2044}

    def enter(**form):
        return requests.post(f"{shop.cde}/v1/payment_methods", card | form, auth=(key, ""), timeout=30).status_code

    assert [enter(client_secret=secret), enter(client_secret=other.client_secret), enter()] == [200, 403, 403]
    path, theirs = f"/v1/payment_intents/{other.id}", {"client_secret": other.client_secret}
    assert shop.post(f"{path}/confirm", theirs | {"payment_method": "pm_card_visa"}, key=key).status_code == 403
    assert shop.request("GET", f"{path}/status", key, params=theirs).status_code == 403
    for own in (f"/v1/payment_intents/{session.payment_intent}", f"/v1/checkout/sessions/{session.id}"):
        assert shop.request("GET", own, key).status_code == 401
    assert shop.journal(other.id) == []


def test_the_success_url_is_kept_from_the_buyer_until_they_have_paid(new_session, shop):
    session = new_session(success_url="http://localhost/caf%C3%A9/{CHECKOUT_SESSION_ID}?proof=hunter2")
    assert "hunter2" not in get(session.url).text + get(f"{session.url}/state").text
    assert get(f"{session.url}/result").headers["Location"] == session.url
    confirm(shop, session, "pm_card_visa")
    assert get(f"{session.url}/result").headers["Location"] == f"http://localhost/caf%C3%A9/{session.id}?proof=hunter2"


def test_a_refunded_payment_no_longer_reads_as_paid(new_session, shop):
    session = new_session()
    confirm(shop, session, "pm_card_visa")
    shop.v1.refunds.create({"payment_intent": session.payment_intent, "amount": 1})
    assert heading(session) == "Payment complete"
    shop.v1.refunds.create({"payment_intent": session.payment_intent})
    assert heading(session) == "This payment was refunded"


def test_a_hold_is_done_for_the_buyer_until_the_merchant_releases_it(new_session, shop):
    session = new_session(payment_intent_data={"capture_method": "manual"})
    confirm(shop, session, "pm_card_visa")
    assert get(f"{session.url}/state").json()["success_url"].endswith(session.id)
    shop.intents.cancel(session.payment_intent)
    assert heading(session) == "This payment was canceled"


@pytest.mark.parametrize("ending", ["expired", "declined", "failed"])
def test_a_session_that_ends_unpaid_says_why_and_leads_back_to_the_shop(new_session, shop, ending):
    session = new_session()
    if ending == "expired":
        shop.v1.checkout.sessions.expire(session.id)
    elif ending == "declined":
        for _ in range(shop.stack.settings.payments.max_failed_confirms):
            confirm(shop, session, "pm_card_chargeDeclined")
    else:
        shop.script(session.payment_intent, "authorize", decision="decline", reply="reset", callbacks="held")
        confirm(shop, session, "pm_card_visa")
        shop.control("/callbacks/release", payment_intent=session.payment_intent)
    wait_for(lambda: get(f"{session.url}/state").json()["view"] == ending)
    page = get(session.url).text
    assert "Nothing was charged" in page
    assert f'href="{session.cancel_url}"' in page
    assert "<form" not in page


@pytest.mark.parametrize("countries", [["UK"], ["GB", "EU"], ["ZZ"]])
def test_no_session_is_made_with_a_country_that_the_page_cannot_offer(new_session, countries):
    error = refused(new_session, shipping_address_collection={"allowed_countries": countries})
    assert error.param == "shipping_address_collection[allowed_countries]"


async def test_no_session_is_made_until_the_api_knows_where_buyers_reach_the_cde():
    engine = SimpleNamespace(settings=SimpleNamespace(api=SimpleNamespace(cde_url=None)))
    with pytest.raises(Refusal, match=r"api\.cde_url"):
        await CheckoutSessions(engine, None, None).create(None, SessionCreate(mode="setup"))
