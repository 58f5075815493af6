"""The OpenAPI document is true of the running api: for requests that schemathesis makes up, and in every state."""

import copy
import itertools
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jsonschema
import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, assume, given, seed, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from gateway.core.ids import id_at
from loadtests.harness.stack import wait_for
from tests.support import checkout
from tests.support.shop import Shop

CHECKS = [
    *(not_a_server_error, checks.status_code_conformance),
    *(checks.content_type_conformance, checks.response_schema_conformance),
]
EXAMPLES = 9  # of each mode, for each operation
FORM = "application/x-www-form-urlencoded"
ADDRESS = {"line1": "1 Hill Road", "city": "Pune"}
# What these need, beside what their schemas require
SMALLEST = {
    "checkout_sessions": {"mode": "payment", "line_items": [checkout.line()]},
    "prices": checkout.line()["price_data"],
}


class Accepting(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


class Merchant(Shop):
    """Makes an object of any kind, in a state that lets an action go through."""

    def __init__(self, stack, hook_url):
        super().__init__(stack, fresh=True)
        self.hook_url = hook_url
        self.hook = self.add_hook()
        self.customer = self.v1.customers.create()

    def add_hook(self):
        return self.v1.webhook_endpoints.create({"url": self.hook_url, "enabled_events": ["customer.created"]})

    def hooks(self):
        return self.v1.webhook_endpoints.list({"limit": 100}).data

    def first(self, resource, **filters):
        return wait_for(lambda: self.request("GET", f"/v1/{resource}", params=filters).json()["data"])[0]["id"]

    def new_id(self, resource, action=""):
        match resource, action:
            case "payment_intents", "capture":
                return self.pay(capture_method="manual").id
            case "payment_intents", _:
                return self.create(payment_method="pm_card_visa").id
            case "setup_intents", _:
                return self.v1.setup_intents.create({"payment_method": "pm_card_visa"}).id
            case "accounts", _:
                return self.merchant["id"]
            case "charges", _:
                return self.pay().latest_charge
            case "refunds", _:
                return self.v1.refunds.create({"payment_intent": self.pay().id}).id
            case "disputes", _:
                return self.first("disputes", payment_intent=self.pay("pm_card_createDispute").id)
            case "balance_transactions" | "balance", _:
                return self.v1.charges.retrieve(self.pay().latest_charge).balance_transaction
            case "customers", _:
                return self.v1.customers.create().id
            case "payment_methods", "attach":
                return self.card()
            case "payment_methods", _:
                return self.v1.payment_methods.attach(self.card(), {"customer": self.customer.id}).id
            case "payouts", _:  # one takes a finance day, and so a stack whose clock can be advanced
                return id_at("po_", 1, 0)
            case "checkout_sessions", _:
                return checkout.new_session(self).id
            case "products", _:
                return self.v1.products.create({"name": "A mug"}).id
            case "prices", _:
                return self.v1.prices.create(checkout.line()["price_data"]).id
            case "events", _:
                return self.first("events", type="customer.created")
            case "webhook_endpoints", _:
                return self.add_hook().id
        raise AssertionError(f"Say here how to make one of {resource}.")


@pytest.fixture(scope="module")
def merchant(stack):
    with ThreadingHTTPServer(("127.0.0.1", 0), Accepting) as listener:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        merchant = Merchant(stack, f"http://127.0.0.1:{listener.server_port}/")
        yield merchant
        for hook in merchant.hooks():
            merchant.v1.webhook_endpoints.delete(hook.id)
        listener.shutdown()


@pytest.fixture(scope="module")
def document(stack):
    return requests.get(f"{stack.api}/openapi.json", timeout=30).json()


def test_the_document_is_valid_and_names_no_server_but_its_own(document):
    schemathesis.openapi.from_dict(document).validate()
    assert [server["url"] for server in document["servers"]] == ["/"]
    names = [operation["operationId"] for path in document["paths"].values() for operation in path.values()]
    assert len(set(names)) == len(names)


def bracketed(value, name=""):
    """A form as Stripe's SDKs write it. OpenAPI's deepObject leaves arrays and a second level undefined."""
    if not isinstance(value, dict | list):
        return {name: "" if value is None else value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, each in items for k, v in bracketed(each, f"{name}[{key}]" if name else str(key)).items()}


def make_plausible(fields, real):
    """Swaps in what no generator would guess, so that the request gets past the parser."""
    for name in list(fields):
        if name in real:
            fields[name] = real[name]
        elif name.startswith(
            ("expand", "starting_after", "ending_before", "payout", "destination", "allowed_payment_method_types")
        ):
            del fields[name]


def fuzz(operation, merchant, session):
    """Gives a count of the statuses that the operation answered with."""
    resource, *rest = operation.path.removeprefix("/v1/").replace("checkout/", "checkout_").split("/")
    path_id = merchant.new_id(resource, *rest[1:]) if "{id}" in rest else None
    paid = merchant.pay()
    real = {"currency": "usd", "amount": 100, "amount_to_capture": 100, "payment_method": "pm_card_visa"}
    real |= {"customer": merchant.customer.id, "payment_intent": paid.id, "charge": paid.latest_charge}
    real |= {"enabled_events": ["customer.created"], "webhook_endpoint": merchant.hook.id}
    if rest[1:] == ["status"]:
        real["client_secret"] = getattr(merchant.v1, resource).retrieve(path_id).client_secret
    statuses, turns = Counter(), itertools.count()

    def send(case):
        turn = next(turns)
        if path_id and turn % 6 != 5:
            case.path_parameters = {"id": path_id}
        case.body = copy.deepcopy(case.body)
        if turn % 3 != 2:
            for fields in (case.query, case.body):
                if isinstance(fields, dict):
                    make_plausible(fields, real)
            if resource == "refunds" and not path_id and isinstance(case.body, dict):
                case.body.setdefault("charge", paid.latest_charge)
            if resource in SMALLEST and not path_id and isinstance(case.body, dict):
                case.body = (case.body if turn else {}) | SMALLEST[resource]
        if resource == "webhook_endpoints" and operation.method.upper() == "POST":
            # The dispatcher calls what is registered here, so no made-up address may get through.
            assume(isinstance(case.body, dict))
            case.query = {}
            if any("url" in str(name) for name in case.body):
                case.body = {k: v for k, v in case.body.items() if "url" not in str(k)} | {"url": merchant.hook_url}
        if case.media_type == FORM and isinstance(case.body, dict):
            case.body = bracketed(case.body)
        key = {"Authorization": f"Bearer {merchant.merchant['secret_key']}"}
        response = case.call(base_url=merchant.api, session=session, headers=key, allow_redirects=False, timeout=60)
        statuses[response.status_code] += 1
        case.validate_response(response, checks=CHECKS)

    for mode in schemathesis.GenerationMode:
        # Shrinking is left out because each request changes what the next one meets.
        options = settings(
            max_examples=EXAMPLES,
            phases=[Phase.generate],
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        )
        seed(1)(options(given(operation.as_strategy(mode))(send)))()
    return statuses


def test_made_up_requests_get_only_documented_answers_and_never_a_fault(document, merchant):
    schema = schemathesis.openapi.from_dict(document)
    schema.config.generation.update(with_security_parameters=False)
    statuses = {}
    with requests.Session() as session:
        session.trust_env = False
        for operation in (result.ok() for result in schema.get_all_operations()):
            statuses[operation.label] = fuzz(operation, merchant, session)
            for hook in merchant.hooks():
                assert hook.url == merchant.hook_url
                if hook.id != merchant.hook.id:
                    merchant.v1.webhook_endpoints.delete(hook.id)
    assert len(statuses) == sum(map(len, document["paths"].values()))
    assert statuses.pop("GET /v1/payouts/{id}").keys() == {400, 404}
    assert [label for label, seen in statuses.items() if not (seen[200] and seen[400])] == []


def closed(schema):
    """The same schema, refusing any field that it does not list."""
    if isinstance(schema, list):
        return [closed(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    shut = {"additionalProperties": False} if schema.get("type") == "object" and "properties" in schema else {}
    return {name: closed(each) for name, each in schema.items()} | shut


@pytest.fixture(scope="module")
def check(document):
    """Gives the body of an answer, if it has the status and exactly the fields that its route is said to have."""
    components = closed(document["components"])

    def check(answer, status=200):
        assert answer.status_code == status, answer.text
        segments = answer.request.path_url.partition("?")[0].split("/")
        id_place = 4 if segments[2] == "checkout" else 3
        path = "/".join("{id}" if place == id_place else each for place, each in enumerate(segments))
        described = document["paths"][path][answer.request.method.lower()]["responses"][str(status)]
        if "$ref" in described:
            described = components["responses"][described["$ref"].rpartition("/")[2]]
        schema = described["content"]["application/json"]["schema"] | {"components": components}
        jsonschema.Draft202012Validator(schema).validate(answer.json())
        return answer.json()

    return check


def test_objects_in_every_state_are_described_with_their_expansions_and_events(merchant, check):
    shipping = {"name": "A buyer", "address": ADDRESS}
    card = merchant.card()
    customer = merchant.v1.customers.create({"address": ADDRESS, "shipping": shipping, "payment_method": card})
    merchant.v1.customers.update(customer.id, {"invoice_settings": {"default_payment_method": card}})
    paid = merchant.pay(card, customer=customer.id, shipping=shipping)
    merchant.v1.refunds.create({"payment_intent": paid.id, "amount": 100})
    merchant.new_id("disputes")
    waiting = [merchant.pay("pm_card_threeDSecure2Required"), merchant.pay_by_upi()]
    waiting.append(merchant.pay("pm_card_resetApproved"))
    assert [each.status for each in waiting] == ["requires_action", "requires_action", "processing"]
    declined = {"payment_method": "pm_card_chargeDeclined", "confirm": "true"}
    check(merchant.post("/v1/payment_intents", declined | {"amount": 500, "currency": "usd"}), 402)
    check(merchant.post("/v1/setup_intents", declined), 402)

    def listed(resource, *expand, **filters):
        query = {"limit": 12, "expand[]": [f"data.{each}" for each in expand]} | filters
        assert check(merchant.request("GET", f"/v1/{resource}", params=query))["data"]

    listed("customers", "invoice_settings.default_payment_method.customer")
    listed("payment_methods", "customer", customer=customer.id)
    listed("customers", "sources", "tax", "default_source")
    check(merchant.request("GET", f"/v1/customers/{customer.id}/sources"))
    check(merchant.request("GET", "/v1/account"))
    check(merchant.request("DELETE", f"/v1/customers/{customer.id}"))
    assert check(merchant.request("GET", f"/v1/customers/{customer.id}"))["deleted"]
    listed("payment_intents", "customer", "payment_method", "latest_charge.refunds", "charges", "invoice")
    listed("setup_intents", "payment_method", "latest_attempt")
    listed("charges", "customer", "payment_intent", "balance_transaction", "dispute", "transfer")
    listed("refunds", "charge", "payment_intent")
    listed("disputes", "charge")
    merchant.first("balance_transactions", type="adjustment")
    listed("balance_transactions", "source.payment_intent")
    check(merchant.request("GET", "/v1/balance"))
    merchant.first("events", type="customer.deleted")
    listed("events", limit=50)
    merchant.first("webhook_attempts")
    listed("webhook_attempts")


def test_sessions_and_the_catalog_are_described_with_their_expansions_and_events(merchant, check):
    product = merchant.v1.products.create(
        {"name": "A mug", "default_price_data": {"currency": "usd", "unit_amount": 5}}
    )
    paid = checkout.new_session(merchant, line_items=[{"price": product.default_price, "quantity": 1}])
    saved = checkout.new_session(merchant, mode="setup", customer_creation="always")
    for each in (paid, saved):
        checkout.pay(merchant, each)
        checkout.events_of(merchant, each, "completed")
    check(merchant.request("DELETE", f"/v1/products/{merchant.new_id('products')}"))
    for path, *expand in (
        ("checkout/sessions", "line_items.data.price.product", "customer", "payment_intent", "setup_intent"),
        (f"checkout/sessions/{paid.id}/line_items", "price.product"),
        ("products", "default_price"),
        ("prices", "product"),
        ("events",),
    ):
        query = {"limit": 20, "expand[]": [f"data.{each}" for each in expand]}
        assert check(merchant.request("GET", f"/v1/{path}", params=query))["data"]


def test_a_browsers_answers_are_described(merchant, check):
    for intent in (merchant.create(), merchant.v1.setup_intents.create()):
        check(merchant.confirm_in_browser(intent, payment_method="pm_card_chargeDeclined"), 402)
        challenged = check(merchant.confirm_in_browser(intent, payment_method="pm_card_threeDSecure2Required"))
        assert challenged["status"] == "requires_action"
        assert "client_secret" not in challenged
        assert check(merchant.read_in_browser(intent)).items() >= challenged.items()


def test_refusals_that_come_before_the_parameters_are_described(merchant, check):
    check(merchant.post("/v1/customers", key="sk_test_unknown"), 401)
    check(merchant.post("/v1/customers", "name=" + "x" * 300_000), 413)
    check(merchant.post("/v1/customers", "x", headers={"Content-Type": "text/plain"}), 415)
    check(merchant.post(f"/v1/payment_intents/{merchant.pay().id}/cancel"), 400)
