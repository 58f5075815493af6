"""Checkout Sessions as a shop makes them, and as their page pays them."""

from loadtests.harness.stack import wait_for

SUCCESS_URL = "https://shop.example/thanks?session={CHECKOUT_SESSION_ID}"


def line(amount=1099, quantity=1, currency="usd", name="A mug", **product):
    price = {"currency": currency, "unit_amount": amount, "product_data": {"name": name} | product}
    return {"price_data": price, "quantity": quantity}


def new_session(shop, **params):
    items = {} if params.get("mode") == "setup" else {"line_items": [line()]}
    return shop.v1.checkout.sessions.create({"mode": "payment", "success_url": SUCCESS_URL} | items | params)


def again(shop, session, *expand):
    return shop.v1.checkout.sessions.retrieve(session.id, {"expand": list(expand)})


def intent_of(shop, session):
    return again(shop, session, f"{session.mode}_intent")[f"{session.mode}_intent"]


def pay(shop, session, method="pm_card_visa", **form):
    """The confirm that the page sends."""
    return shop.confirm_in_browser(intent_of(shop, session), payment_method=method, **form)


def state(shop, session):
    now = again(shop, session)
    return now.status, now.payment_status


def events_of(shop, session, last):
    """The session's events in order, once one of the type `last` is there."""

    def found():
        listed = shop.v1.events.list({"type": "checkout.session.*", "limit": 100}).data
        own = sorted((each for each in listed if each.object_id == session.id), key=lambda each: each.seq)
        return any(each.type == f"checkout.session.{last}" for each in own) and own

    return wait_for(found)


def told(shop, session, last):
    events = events_of(shop, session, last)
    return [(each.type.removeprefix("checkout.session."), each.data.object.payment_status) for each in events]
