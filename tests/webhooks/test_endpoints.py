"""Managing endpoints through the API, and what is then delivered to them."""

from base64 import b64encode

import pytest
import redis
import stripe

from gateway.payments.idempotency import fingerprint_of
from gateway.webhooks.endpoint_rules import MAX_ENDPOINTS
from gateway.wire.webhook_params import EndpointCreate
from loadtests.harness.stack import wait_for
from tests.support.shop import VISA, Shop, at_once, refused
from tests.webhooks.merchant_view import attempts, caught_up, events_of, listed
from tests.webhooks.receiver import Receiver

PATH = "/v1/webhook_endpoints"


@pytest.fixture(scope="module")
def own_shop(stack):
    return Shop(stack, fresh=True)


@pytest.fixture
def shop(own_shop):
    yield own_shop
    for endpoint in listed(own_shop, PATH):
        own_shop.v1.webhook_endpoints.delete(endpoint["id"])


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running


def all_stored(stack):
    tables = (
        "SELECT query_to_xml('TABLE ' || tablename, true, true, '')::text FROM pg_tables WHERE schemaname = 'public'"
    )
    stored = "".join(row[0] for store in ("control", 0, 1) for row in stack.sql(store, tables)) + stack.logs()
    with redis.Redis.from_url(stack.info["redis"]) as cache:
        stored += repr([cache.get(key) for key in cache.scan_iter(_type="string", count=10_000)])
    return stored


def test_an_endpoint_is_created_changed_listed_and_deleted(shop, receiver, stack):
    endpoints = shop.v1.webhook_endpoints
    made = endpoints.create({"url": f" {receiver.url}\n", "enabled_events": ["payout.paid"], "metadata": {"a": "1"}})
    assert (made.url, made.status, made.secret[:6]) == (receiver.url, "enabled", "whsec_")
    changed = endpoints.update(made.id, {"disabled": True, "description": "Shop", "enabled_events": ["charge.*"]})
    assert (changed.status, changed.disabled_reason, changed.enabled_events) == ("disabled", "requested", ["charge.*"])
    assert listed(shop, PATH) == [endpoints.retrieve(made.id).to_dict()] == [changed.to_dict()]
    assert "secret" not in changed
    other = Shop(stack).v1.webhook_endpoints
    for call in (other.retrieve, other.update, other.delete):
        refused(call, made.id, status=404)
    assert endpoints.delete(made.id).deleted
    refused(endpoints.retrieve, made.id, status=404)
    assert listed(shop, PATH) == []


@pytest.mark.parametrize(
    ("change", "param"),
    [
        *(
            ({"url": url}, "url")
            for url in ("127.0.0.1/hook", "ftp://127.0.0.1/", "http://", "http://[::1/", "http://[e:1]/")
        ),
        *(({"url": url}, "url") for url in ("http://127.0.0.1:99999/", "http://127.0.0.1/a\r\nb", "http://a..b/")),
        *(({"url": f"http://{userinfo}@127.0.0.1/"}, "url") for userinfo in ("a:b/c", "a%3Ab:c", "***")),
        ({"enabled_events": ["invoice.payed"]}, "enabled_events[0]"),
        ({"enabled_events": ["*", "payment_intent.succeded"]}, "enabled_events[1]"),
        ({"enabled_events": []}, "enabled_events"),
        ({"api_version": "latest"}, "api_version"),
    ],
)
def test_a_bad_endpoint_is_refused_by_the_name_of_what_is_wrong(shop, receiver, change, param):
    params = {"url": receiver.url, "enabled_events": ["*"]} | change
    assert refused(shop.v1.webhook_endpoints.create, params).param == param


def test_every_type_that_stripe_has_can_be_asked_for_at_once(shop, receiver):
    types = list(stripe.Event.__annotations__["type"].__args__)
    endpoint = receiver.listen(shop, *types, "source.*", "sku.created")
    assert endpoint.enabled_events == [*types, "source.*", "sku.created"]
    customer = shop.v1.customers.create()
    assert receiver.wait(1)[0].event["object_id"] == customer.id


def test_an_event_has_its_endpoints_version_or_else_the_current_one(shop, receiver):
    hook = {"enabled_events": ["customer.created"], "connect": False, "description": ""}
    asked = {"": None, "old": "2020-08-27", "train": "2025-03-31.basil", "beta": "2024-06-20; custom_checkout_beta=v1"}
    for name, version in asked.items():
        shop.v1.webhook_endpoints.create(hook | {"url": f"{receiver.url}?{name}", "api_version": version})
    shop.v1.webhook_endpoints.create(hook | {"url": receiver.url, "connect": True})
    shop.v1.customers.create()
    posts = receiver.wait(len(asked))
    got = {post.target.partition("?")[2]: post.event["api_version"] for post in posts}
    assert got == asked | {"": stripe.api_version, "beta": "2024-06-20"}
    listed_event = shop.v1.events.retrieve(posts[0].event["id"])
    assert (listed_event.api_version, listed_event.pending_webhooks) == (stripe.api_version, len(asked))


def test_credentials_are_sent_and_are_never_shown_or_stored_in_the_clear(shop, receiver, stack):
    endpoints, shown = shop.v1.webhook_endpoints, receiver.url.replace("//", "//***@")
    made = endpoints.create({"url": shown.replace("***", "postman:s3cret@%2Fw%C3%B6rd"), "enabled_events": ["*"]})
    first, second = (b64encode(each.encode()).decode() for each in ("postman:s3cret@/wörd", "t0ken-alone:"))
    intent = shop.pay()
    assert {post.authorization for post in receiver.wait(3)} == {f"Basic {first}"}
    seen = [made, listed(shop, PATH), attempts(shop, 3, webhook_endpoint=made.id), stack.cli_json("explain", intent.id)]
    assert made.url == seen[2][0]["url"] == shown

    def changes():
        return sum(len(stack.sql(shard, "SELECT FROM changes WHERE subject = $1", made.id)) for shard in (0, 1))

    assert refused(endpoints.update, made.id, {"url": f"{shown}/elsewhere"}).param == "url"
    steps = [(shown, f"Basic {first}"), (shown.replace("***", "t0ken-alone"), f"Basic {second}"), (receiver.url, None)]
    for step, (url, authorization) in enumerate(steps):
        seen.append(endpoints.update(made.id, {"url": url}))
        shop.v1.customers.create()
        assert (receiver.wait(4 + step)[-1].authorization, changes()) == (authorization, step)
    everything = repr(seen) + all_stored(stack)
    assert [each for each in ("postman", "s3cret", "t0ken-alone", first, second) if each in everything] == []


def test_no_guess_at_a_password_can_be_tested_against_its_requests_stored_fingerprint(shop, receiver, stack):
    def create(url, key):
        return shop.v1.webhook_endpoints.create({"url": url, "enabled_events": ["*"]}, {"idempotency_key": key})

    def can_be_guessed(url):
        sql, made = "SELECT fingerprint FROM idempotency_keys WHERE object_id = $1", create(url, str(len(url)))
        [(stored,)] = [row for shard in (0, 1) for row in stack.sql(shard, sql, made.id)]
        return stored == fingerprint_of(f"POST {PATH}", EndpointCreate(url=url, enabled_events=("*",)))

    url = receiver.url.replace("//", "//hooks:weak@")
    assert (can_be_guessed(receiver.url), can_be_guessed(url)) == (True, False)
    assert create(url, "again").id == create(url, "again").id
    with pytest.raises(stripe.IdempotencyError):
        create(url.replace("weak", "other"), "again")


def test_the_limit_on_endpoints_holds_against_requests_at_once(shop, receiver):
    form = {"url": receiver.url, "enabled_events[]": "*"}
    statuses = at_once(MAX_ENDPOINTS + 3, lambda _: shop.post_until_admitted(PATH, form).status_code)
    assert sorted(statuses) == [200] * MAX_ENDPOINTS + [400] * 3


def test_a_repeated_request_gets_the_first_answer_and_does_nothing(shop, receiver):
    form = {"url": receiver.url, "enabled_events[]": "*"}
    answers = at_once(5, lambda _: shop.post_until_admitted(PATH, form, idempotency_key="make"))
    assert len({answer.text for answer in answers}) == 1
    assert sum("Idempotent-Replayed" in answer.headers for answer in answers) == 4
    [endpoint] = listed(shop, PATH)
    rotated = [shop.post(f"{PATH}/{endpoint['id']}/rotate_secret", idempotency_key="turn").json() for _ in range(2)]
    assert rotated[0] == rotated[1] and rotated[0]["secret"] != answers[0].json()["secret"]
    assert shop.post(PATH, form, idempotency_key="make").text == answers[0].text
    assert shop.post("/v1/customers", idempotency_key="another's").status_code == 200
    for path, key in (("/v1/customers", "make"), (PATH, "another's")):
        answer = shop.post(path, form if path == PATH else None, idempotency_key=key)
        assert answer.json()["error"]["type"] == "idempotency_error"


def test_a_key_needs_the_scope(shop):
    key = shop.stack.cli_json("merchants", "keys", "issue", shop.merchant["id"], "--scope", "events:read")["key"]
    assert shop.request("GET", "/v1/events", key=key).status_code == 200
    assert shop.request("GET", PATH, key=key).status_code == 403
    assert shop.request("GET", "/v1/events", key=shop.merchant["publishable_key"]).status_code == 401


def test_an_endpoint_gets_the_later_events_that_it_asked_for_signed_and_as_listed(shop, receiver):
    shop.pay()
    endpoint = receiver.listen(shop, "payment_intent.succeeded", "charge.*")
    intent = shop.pay()
    wanted = events_of(shop, intent)[1:]
    kept = attempts(shop, 2, webhook_endpoint=endpoint.id)
    assert sorted((post.event for post in receiver.posts), key=lambda event: event["id"]) == wanted
    assert all(post.verifies_with(endpoint.secret) and not post.verifies_with("whsec_x") for post in receiver.posts)
    assert {(each["event"], each["status"]) for each in kept} == {(each["id"], "succeeded") for each in wanted}
    explained = shop.stack.cli_json("explain", intent.id)["webhooks"]
    assert [[each["url"] for each in event["attempts"]] for event in explained] == [[], [receiver.url], [receiver.url]]


def test_changes_delivered_reversed_and_doubled_give_the_final_state_by_seq(shop, receiver):
    receiver.listen(shop, "payment_intent.*")
    intent = shop.pay(capture_method="manual")
    shop.intents.capture(intent.id)
    state = {"seq": 0}
    for post in sorted(receiver.wait(3) * 2, key=lambda post: post.event["id"], reverse=True):
        state = max(state, post.event, key=lambda event: event["seq"])
    assert (state["object_id"], state["seq"], state["data"]["object"]["status"]) == (intent.id, 3, "succeeded")


def test_an_event_is_resent_by_id_byte_for_byte_and_once_for_each_key(shop, receiver):
    endpoint = receiver.listen(shop, "customer.updated")
    shop.v1.customers.update(shop.v1.customers.create().id, {"name": "B"})
    [first] = receiver.wait(1)
    resend = f"/v1/events/{first.event['id']}/resend"
    assert [shop.post(resend, idempotency_key="resend").json() for _ in range(2)] == [first.event] * 2
    assert [each["resent"] for each in attempts(shop, 2, event=first.event["id"])] == [False, True]
    caught_up(shop)
    assert [post.body for post in receiver.posts] == [first.body] * 2
    shop.v1.webhook_endpoints.update(endpoint.id, {"disabled": True})
    assert "disabled=false" in shop.post(resend, {"webhook_endpoint": endpoint.id}).json()["error"]["message"]


def test_both_secrets_verify_during_an_overlap_and_none_is_stored(shop, receiver, stack):
    endpoint = receiver.listen(shop, "customer.created")
    secrets = [endpoint.secret]
    for count, form in enumerate(({}, {"expires_in": 0}), 1):
        secrets.append(
            shop.post(f"{PATH}/{endpoint.id}/rotate_secret", form, idempotency_key=f"r{count}").json()["secret"]
        )
        shop.v1.customers.create()
        receiver.wait(count)
    verified = [[post.verifies_with(secret) for secret in secrets] for post in receiver.posts]
    assert verified == [[True, True, False], [False, False, True]]
    stored = all_stored(stack)
    assert endpoint.id in stored
    assert not any(secret.removeprefix("whsec_") in stored for secret in secrets)


def test_a_failure_is_kept_with_its_cause_and_retried_at_the_new_url(shop, receiver):
    with Receiver(500, text=f"No order for {VISA}\0".encode()) as broken:
        endpoint = broken.listen(shop, "customer.created")
        shop.v1.customers.create()
        failed = attempts(shop, 1, webhook_endpoint=endpoint.id)[0]
    assert (failed["status"], failed["failure_reason"], failed["response_status"]) == ("failed", "http_status", 500)
    assert failed["response_body"].startswith("No order for") and VISA not in failed["response_body"]
    assert failed["next_attempt_at"] > failed["created"]
    shop.v1.webhook_endpoints.update(endpoint.id, {"url": receiver.url})
    assert receiver.wait(1)[0].body == broken.posts[0].body


def test_what_waits_for_a_deleted_endpoint_goes_and_its_attempts_stay(shop, stack):
    with Receiver(503) as broken:
        endpoint = broken.listen(shop, "customer.created")
        shop.v1.customers.create()
        attempts(shop, 1, webhook_endpoint=endpoint.id)
        shop.v1.webhook_endpoints.delete(endpoint.id)
        waiting = "SELECT FROM deliveries WHERE endpoint = $1"
        wait_for(lambda: not any(stack.sql(shard, waiting, endpoint.id) for shard in (0, 1)))
    assert attempts(shop, webhook_endpoint=endpoint.id)
