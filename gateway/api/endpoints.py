"""The table of the merchant API: each route's parameters, the object that it answers with, and what it calls."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Struct

from gateway.api.webhook_calls import WebhookCalls
from gateway.payments import reading
from gateway.payments.aftercare import Aftercare
from gateway.payments.checkout import Checkout
from gateway.payments.customers import Customers
from gateway.payments.plane import Caller
from gateway.wire import params as wire
from gateway.wire import webhook_params as hooks
from gateway.wire.webhook_shapes import DeletedWebhookEndpoint, Event, WebhookAttempt, WebhookEndpoint

Run = Callable[[Caller, str, Any], Awaitable[Any]]  # given the path's id and the parsed parameters


class Endpoint(Struct, frozen=True):
    method: str
    path: str
    kind: str  # of object; a key's scopes name it in the plural
    params: type[wire.Expanding]
    run: Run
    browser: Run | None = None  # what a publishable key gets, with wire.BrowserConfirm
    shape: type[Struct] | None = None  # set where `run` renders this itself, or a list of it, and gives a Shown

    @property
    def is_list(self) -> bool:
        return issubclass(self.params, wire.Paging)


def endpoints(checkout: Checkout, aftercare: Aftercare, customers: Customers) -> list[Endpoint]:
    def post(
        kind: str, suffix: str, params: type[wire.Expanding], run: Run, browser: Run | None = None
    ) -> list[Endpoint]:
        return [Endpoint("POST", f"/v1/{kind}s{suffix}", kind, params, run, browser)]

    def reads(kind: str, filters: type[wire.Paging]) -> list[Endpoint]:
        return [
            Endpoint("GET", f"/v1/{kind}s", kind, filters, lambda c, _, p: reading.page(c, kind, p)),
            Endpoint("GET", f"/v1/{kind}s/{{id}}", kind, wire.Expanding, lambda c, i, _: reading.find(c, kind, i)),
        ]

    return [
        *reads("payment_intent", wire.PaymentList),
        *post("payment_intent", "", wire.PaymentCreate, lambda c, _, p: checkout.create(c, p)),
        *post("payment_intent", "/{id}", wire.PaymentUpdate, checkout.update),
        *post("payment_intent", "/{id}/confirm", wire.PaymentConfirm, checkout.confirm, checkout.confirm_from_browser),
        *post("payment_intent", "/{id}/capture", wire.Capture, aftercare.capture),
        *post("payment_intent", "/{id}/cancel", wire.Cancel, aftercare.cancel),
        *reads("setup_intent", wire.SetupList),
        *post("setup_intent", "", wire.SetupCreate, lambda c, _, p: checkout.create(c, p)),
        *post("setup_intent", "/{id}", wire.SetupUpdate, checkout.update),
        *post("setup_intent", "/{id}/confirm", wire.SetupConfirm, checkout.confirm, checkout.confirm_from_browser),
        *post("setup_intent", "/{id}/cancel", wire.Cancel, aftercare.cancel),
        *reads("charge", wire.ChargeList),
        *reads("refund", wire.PartList),
        *post("refund", "", wire.RefundCreate, lambda c, _, p: aftercare.refund(c, p)),
        *post("refund", "/{id}", wire.Annotating, aftercare.describe_refund),
        *reads("dispute", wire.PartList),
        *post("dispute", "/{id}", wire.DisputeUpdate, aftercare.update_dispute),
        *post("dispute", "/{id}/close", wire.Expanding, lambda c, i, _: aftercare.concede_dispute(c, i)),
        *reads("customer", wire.CustomerList),
        *post("customer", "", wire.CustomerCreate, lambda c, _, p: customers.create_customer(c, p)),
        *post("customer", "/{id}", wire.CustomerUpdate, customers.update_customer),
        Endpoint("DELETE", "/v1/customers/{id}", "customer", wire.Expanding, lambda c, i, _: customers.delete(c, i)),
        Endpoint(
            "GET",
            "/v1/customers/{id}/payment_methods",
            "payment_method",
            wire.CustomerMethodList,
            lambda c, i, p: reading.page(c, "payment_method", p, customer=i),
        ),
        *reads("payment_method", wire.MethodList),
        *post("payment_method", "", wire.MethodCreate, lambda c, _, p: customers.create_method(c, p)),
        *post("payment_method", "/{id}", wire.MethodUpdate, customers.update_method),
        *post("payment_method", "/{id}/attach", wire.MethodAttach, lambda c, i, p: customers.attach(c, i, p.customer)),
        *post("payment_method", "/{id}/detach", wire.Expanding, lambda c, i, _: customers.detach(c, i)),
    ]


def webhook_routes(calls: WebhookCalls) -> list[Endpoint]:
    def route(method: str, shape: type[Struct], suffix: str, params: type[wire.Expanding], run: Run) -> Endpoint:
        kind = str(shape.__struct_config__.tag)
        return Endpoint(method, f"/v1/{kind}s{suffix}", kind, params, run, shape=shape)

    return [
        route("GET", Event, "", hooks.EventList, calls.events),
        route("GET", Event, "/{id}", wire.Expanding, calls.event),
        route("POST", Event, "/{id}/resend", hooks.EventResend, calls.resend),
        route("GET", WebhookEndpoint, "", wire.Paging, calls.endpoints),
        route("GET", WebhookEndpoint, "/{id}", wire.Expanding, calls.endpoint),
        route("POST", WebhookEndpoint, "", hooks.EndpointCreate, calls.create),
        route("POST", WebhookEndpoint, "/{id}", hooks.EndpointUpdate, calls.update),
        route("POST", WebhookEndpoint, "/{id}/rotate_secret", hooks.SecretRotation, calls.rotate),
        route("DELETE", DeletedWebhookEndpoint, "/{id}", wire.Expanding, calls.delete),
        route("GET", WebhookAttempt, "", hooks.AttemptList, calls.attempts),
    ]
