"""The table of the merchant API: each route's parameters, the object that it answers with, and what it calls."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Struct

from gateway.api.balance_handlers import BalanceCalls
from gateway.api.payout_handlers import PayoutCalls
from gateway.api.webhook_handlers import WebhookCalls
from gateway.payments import queries
from gateway.payments.authorizations import Authorizations
from gateway.payments.customers import Customers
from gateway.payments.engine import Caller
from gateway.payments.modifications import Modifications
from gateway.wire import params as wire
from gateway.wire import webhook_params as hooks
from gateway.wire.balance_shapes import Balance, BalanceTransactionList
from gateway.wire.payouts import Payout, PayoutCreate, PayoutList
from gateway.wire.webhook_shapes import DeletedWebhookEndpoint, Event, WebhookAttempt, WebhookEndpoint

Run = Callable[[Caller, str, Any], Awaitable[Any]]  # given the path's id and the parsed parameters


class Endpoint(Struct, frozen=True):
    method: str
    path: str
    kind: str  # of object
    params: type[wire.Expanding]
    run: Run
    summary: str  # for the OpenAPI document
    browser: Run | None = None  # what a publishable key gets, with wire.BrowserConfirm
    shape: type[Struct] | None = None  # set where `run` renders this itself, or a list of it, and gives a Shown
    offered: bool = True  # otherwise it is there only to explain its refusal, and is left out of the document

    @property
    def resource(self) -> str:
        """As a key's scopes name it."""
        return self.kind if self.kind == "balance" else f"{self.kind}s"

    @property
    def is_list(self) -> bool:
        return issubclass(self.params, wire.Paging)


def endpoints(checkout: Authorizations, modifications: Modifications, customers: Customers) -> list[Endpoint]:
    def post(
        kind: str, suffix: str, params: type[wire.Expanding], run: Run, summary: str, browser: Run | None = None
    ) -> list[Endpoint]:
        return [Endpoint("POST", f"/v1/{kind}s{suffix}", kind, params, run, summary, browser)]

    def reads(kind: str, filters: type[wire.Paging]) -> list[Endpoint]:
        path, noun = f"/v1/{kind}s", kind.replace("_", " ")
        return [
            Endpoint("GET", path, kind, filters, lambda c, _, p: queries.page(c, kind, p), f"List {noun}s"),
            Endpoint(
                "GET", path + "/{id}", kind, wire.Expanding, lambda c, i, _: queries.find(c, kind, i), f"Get a {noun}"
            ),
        ]

    in_browser = checkout.confirm  # it knows a browser by its parameters
    return [
        *reads("payment_intent", wire.PaymentList),
        *post("payment_intent", "", wire.PaymentCreate, lambda c, _, p: checkout.create(c, p), "Start a payment"),
        *post("payment_intent", "/{id}", wire.PaymentUpdate, checkout.update, "Update a payment intent"),
        *post(
            "payment_intent", "/{id}/confirm", wire.PaymentConfirm, checkout.confirm, "Attempt the payment", in_browser
        ),
        *post("payment_intent", "/{id}/capture", wire.Capture, modifications.capture, "Capture all or part of a hold"),
        *post(
            "payment_intent", "/{id}/cancel", wire.Cancel, modifications.cancel, "Cancel a payment, releasing any hold"
        ),
        *reads("setup_intent", wire.SetupList),
        *post("setup_intent", "", wire.SetupCreate, lambda c, _, p: checkout.create(c, p), "Start saving a card"),
        *post("setup_intent", "/{id}", wire.SetupUpdate, checkout.update, "Update a setup intent"),
        *post(
            "setup_intent", "/{id}/confirm", wire.SetupConfirm, checkout.confirm, "Check and save the card", in_browser
        ),
        *post("setup_intent", "/{id}/cancel", wire.Cancel, modifications.cancel, "Cancel a setup intent"),
        *reads("charge", wire.ChargeList),
        *reads("refund", wire.PartList),
        *post(
            "refund",
            "",
            wire.RefundCreate,
            lambda c, _, p: modifications.refund(c, p),
            "Refund all or part of a charge",
        ),
        *post("refund", "/{id}", wire.Annotating, modifications.describe_refund, "Update a refund's metadata"),
        *reads("dispute", wire.PartList),
        *post("dispute", "/{id}", wire.DisputeUpdate, modifications.update_dispute, "Save or submit evidence"),
        *post("dispute", "/{id}/close", wire.Expanding, lambda c, i, _: modifications.concede_dispute(c, i), "Concede"),
        *reads("customer", wire.CustomerList),
        *post("customer", "", wire.CustomerCreate, lambda c, _, p: customers.create_customer(c, p), "Add a customer"),
        *post("customer", "/{id}", wire.CustomerUpdate, customers.update_customer, "Update a customer"),
        Endpoint(
            "DELETE",
            "/v1/customers/{id}",
            "customer",
            wire.Expanding,
            lambda c, i, _: customers.delete(c, i),
            "Delete a customer and erase its cards",
        ),
        Endpoint(
            "GET",
            "/v1/customers/{id}/payment_methods",
            "payment_method",
            wire.CustomerMethodList,
            lambda c, i, p: queries.page(c, "payment_method", p, customer=i),
            "List a customer's saved cards",
        ),
        *reads("payment_method", wire.MethodList),
        *post(
            "payment_method", "", wire.MethodCreate, lambda c, _, p: customers.create_method(c, p), "Make a UPI method"
        ),
        *post("payment_method", "/{id}", wire.MethodUpdate, customers.update_method, "Update a payment method"),
        *post(
            "payment_method",
            "/{id}/attach",
            wire.MethodAttach,
            lambda c, i, p: customers.attach(c, i, p.customer),
            "Save a card for a customer",
        ),
        *post("payment_method", "/{id}/detach", wire.Expanding, lambda c, i, _: customers.detach(c, i), "Erase a card"),
    ]


def balance_routes(calls: BalanceCalls) -> list[Endpoint]:
    kind, path = "balance_transaction", "/v1/balance_transactions"
    return [
        Endpoint("GET", "/v1/balance", "balance", wire.Expanding, calls.balance, "Get the balance", shape=Balance),
        Endpoint("GET", path, kind, BalanceTransactionList, calls.lines, "List balance transactions"),
        Endpoint("GET", path + "/{id}", kind, wire.Expanding, calls.line, "Get a balance transaction"),
    ]


def payout_routes(calls: PayoutCalls) -> list[Endpoint]:
    path = "/v1/payouts"
    return [
        Endpoint("GET", path, "payout", PayoutList, calls.payouts, "List payouts"),
        Endpoint("GET", path + "/{id}", "payout", wire.Expanding, calls.payout, "Get a payout"),
        Endpoint("POST", path, "payout", PayoutCreate, calls.create, "Say why not", shape=Payout, offered=False),
    ]


def webhook_routes(calls: WebhookCalls) -> list[Endpoint]:
    def route(
        method: str, shape: type[Struct], suffix: str, params: type[wire.Expanding], run: Run, summary: str
    ) -> Endpoint:
        kind = str(shape.__struct_config__.tag)
        return Endpoint(method, f"/v1/{kind}s{suffix}", kind, params, run, summary, shape=shape)

    return [
        route("GET", Event, "", hooks.EventList, calls.events, "List events"),
        route("GET", Event, "/{id}", wire.Expanding, calls.event, "Get an event"),
        route("POST", Event, "/{id}/resend", hooks.EventResend, calls.resend, "Deliver an event again"),
        route("GET", WebhookEndpoint, "", wire.Paging, calls.endpoints, "List webhook endpoints"),
        route("GET", WebhookEndpoint, "/{id}", wire.Expanding, calls.endpoint, "Get a webhook endpoint"),
        route("POST", WebhookEndpoint, "", hooks.EndpointCreate, calls.create, "Add a webhook endpoint"),
        route("POST", WebhookEndpoint, "/{id}", hooks.EndpointUpdate, calls.update, "Update a webhook endpoint"),
        route("POST", WebhookEndpoint, "/{id}/rotate_secret", hooks.SecretRotation, calls.rotate, "Issue a new secret"),
        route("DELETE", DeletedWebhookEndpoint, "/{id}", wire.Expanding, calls.delete, "Delete a webhook endpoint"),
        route("GET", WebhookAttempt, "", hooks.AttemptList, calls.attempts, "List delivery attempts"),
    ]
