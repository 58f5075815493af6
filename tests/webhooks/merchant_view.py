"""What a merchant sees of its events and delivery attempts."""

from loadtests.harness.stack import wait_for


def listed(shop, path="/v1/events", **params):
    """Every page, oldest first."""
    items, params = [], {"limit": 100} | params
    while True:
        answer = shop.request("GET", path, params=params)
        assert answer.status_code == 200, answer.text
        items += answer.json()["data"]
        if not answer.json()["has_more"]:
            return items[::-1]
        params["starting_after"] = items[-1]["id"]


def caught_up(shop):
    """Waits until everything done so far has its events, which come in the order of the log."""
    marker = shop.v1.customers.create().id
    wait_for(lambda: marker in {event["object_id"] for event in listed(shop, type="customer.created")})


def events_of(shop, intent):
    caught_up(shop)
    return [
        event
        for event in listed(shop, **{"created[gte]": intent.created})
        if intent.id in (event["object_id"], event["data"]["object"].get("payment_intent"))
    ]


def attempts(shop, count=0, **params):
    return wait_for(lambda: len(found := listed(shop, "/v1/webhook_attempts", **params)) >= count and [found])[0]
