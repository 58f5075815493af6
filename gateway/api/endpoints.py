"""The merchant API's routing table: each route's parameters, the kind of object that it returns, and its handler."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from msgspec import Struct

from gateway.api import account_handlers
from gateway.api.balance_handlers import BalanceHandlers
from gateway.api.payout_handlers import PayoutHandlers
from gateway.api.webhook_handlers import RenderedAnswer, WebhookHandlers
from gateway.core.errors import no_such
from gateway.payments import queries
from gateway.payments.authorizations import Authorizations
from gateway.payments.customers import Customers
from gateway.payments.engine import Caller
from gateway.payments.modifications import Modifications
from gateway.wire import params as wire
from gateway.wire import webhook_params as hooks
from gateway.wire.accounts import Account
from gateway.wire.balance_shapes import Balance, BalanceTransactionList
from gateway.wire.payouts import Payout, PayoutCreate, PayoutList
from gateway.wire.render import Renderer
from gateway.wire.shapes import EmptyList, PaymentIntentStatus, SetupIntentStatus
from gateway.wire.webhook_shapes import DeletedWebhookEndpoint, Event, WebhookAttempt, WebhookEndpoint

Handler = Callable[[Caller, str, Any], Awaitable[Any]]  # given the path's id and the parsed parameters


class ApiEndpoint(Struct, frozen=True):
    method: str
    path: str
    kind: str  # of object
    params: type[wire.Expanding]
    run: Handler
    summary: str  # for the OpenAPI document
    browser: Handler | None = None  # what a publishable key gets. A POST then takes wire.BrowserConfirm
    shape: type[Struct] | None = None  # set if `run` renders this itself, and returns a RenderedAnswer
    offered: bool = True  # otherwise it only refuses or lists nothing, and is left out of the document
    id_kind: str | None = None  # of the object that the path names, if that is not the one returned
    scope: str | None = None  # the resource that a key needs, if that is not the returned object's

    @property
    def resource(self) -> str:
        """As a key's scopes name it."""
        return self.scope or (self.kind if self.kind == "balance" else f"{self.kind}s")

    @property
    def is_list(self) -> bool:
        return issubclass(self.params, wire.Paging)


def endpoints(authorizations: Authorizations, modifications: Modifications, customers: Customers) -> list[ApiEndpoint]:
    def post(
        kind: str, suffix: str, params: type[wire.Expanding], run: Handler, summary: str, browser: Handler | None = None
    ) -> list[ApiEndpoint]:
        return [ApiEndpoint("POST", f"/v1/{kind}s{suffix}", kind, params, run, summary, browser)]

    def reads(
        kind: str, filters: type[wire.Paging], params: type[wire.Expanding] = wire.Expanding
    ) -> list[ApiEndpoint]:
        path, noun = f"/v1/{kind}s", kind.replace("_", " ")
        return [
            ApiEndpoint("GET", path, kind, filters, lambda c, _, p: queries.list_page(c, kind, p), f"List {noun}s"),
            ApiEndpoint("GET", path + "/{id}", kind, params, lambda c, i, _: queries.find(c, kind, i), f"Get a {noun}"),
        ]

    in_browser = authorizations.confirm  # it knows a browser by its parameters
    return [
        *reads("payment_intent", wire.PaymentList, wire.IntentRead),
        *post("payment_intent", "", wire.PaymentCreate, lambda c, _, p: authorizations.create(c, p), "Start a payment"),
        *post("payment_intent", "/{id}", wire.PaymentUpdate, authorizations.update, "Update a payment intent"),
        *post(
            "payment_intent",
            "/{id}/confirm",
            wire.PaymentConfirm,
            authorizations.confirm,
            "Attempt the payment",
            in_browser,
        ),
        *post("payment_intent", "/{id}/capture", wire.Capture, modifications.capture, "Capture all or part of a hold"),
        *post(
            "payment_intent", "/{id}/cancel", wire.Cancel, modifications.cancel, "Cancel a payment, releasing any hold"
        ),
        *reads("setup_intent", wire.SetupList, wire.IntentRead),
        *post("setup_intent", "", wire.SetupCreate, lambda c, _, p: authorizations.create(c, p), "Start saving a card"),
        *post("setup_intent", "/{id}", wire.SetupUpdate, authorizations.update, "Update a setup intent"),
        *post(
            "setup_intent",
            "/{id}/confirm",
            wire.SetupConfirm,
            authorizations.confirm,
            "Check and save the card",
            in_browser,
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
        ApiEndpoint(
            "DELETE",
            "/v1/customers/{id}",
            "customer",
            wire.Expanding,
            lambda c, i, _: customers.delete(c, i),
            "Delete a customer and erase its cards",
        ),
        ApiEndpoint(
            "GET",
            "/v1/customers/{id}/payment_methods",
            "payment_method",
            wire.CustomerMethodList,
            lambda c, i, p: queries.list_page(c, "payment_method", p, customer=i),
            "List a customer's saved cards",
        ),
        *reads("payment_method", wire.MethodList),
        *post(
            "payment_method", "", wire.MethodCreate, lambda c, _, p: customers.create_method(c, p), "Make a UPI method"
        ),
        *post("payment_method", "/{id}", wire.CardMethodUpdate, customers.update_method, "Update a payment method"),
        *post(
            "payment_method",
            "/{id}/attach",
            wire.MethodAttach,
            lambda c, i, p: customers.attach(c, i, p.customer),
            "Save a card for a customer",
        ),
        *post("payment_method", "/{id}/detach", wire.Expanding, lambda c, i, _: customers.detach(c, i), "Erase a card"),
    ]


def status_routes(renderer: Renderer) -> list[ApiEndpoint]:
    """How a page reads an intent. Unlike a confirm with no method, it can never start a payment."""

    def route(kind: str, shape: type[Struct]) -> ApiEndpoint:
        async def read(caller: Caller, intent_id: str, _params: wire.StatusRead) -> RenderedAnswer:
            if (payment := await caller.shard.payment(caller.merchant.id, intent_id)) is None:
                raise no_such(kind, intent_id)
            return RenderedAnswer(renderer.intent_status(payment.intent))

        summary = "Get what a publishable key may see"
        return ApiEndpoint("GET", f"/v1/{kind}s/{{id}}/status", kind, wire.StatusRead, read, summary, read, shape)

    return [route("payment_intent", PaymentIntentStatus), route("setup_intent", SetupIntentStatus)]


def charge_refund_routes(modifications: Modifications) -> list[ApiEndpoint]:
    """Stripe's older routes for refunds, which libraries such as Omnipay and Active Merchant still call."""
    path, params, refund = "/v1/charges/{id}/refund", wire.ChargeRefund, modifications.refund_charge
    return [
        ApiEndpoint("POST", path, "charge", params, refund, "Refund a charge, and get the charge", scope="refunds"),
        ApiEndpoint("POST", f"{path}s", "refund", params, refund, "Refund a charge", id_kind="charge"),
        ApiEndpoint("GET", f"{path}s", "refund", wire.Paging, queries.refunds_of_charge, "List a charge's refunds"),
    ]


def account_routes() -> list[ApiEndpoint]:
    def own(path: str, summary: str) -> ApiEndpoint:
        return ApiEndpoint("GET", path, "account", wire.Expanding, account_handlers.own_account, summary, shape=Account)

    def of_customer(name: str, kind: str, params: type[wire.Paging]) -> ApiEndpoint:
        path, run = f"/v1/customers/{{id}}/{name}", partial(account_handlers.empty_list_of_customer, name)
        return ApiEndpoint("GET", path, kind, params, run, "Get an empty list", shape=EmptyList, scope="customers")

    connected = account_handlers.connected_accounts
    return [
        own("/v1/account", "Get the key's own account"),
        own("/v1/accounts/{id}", "Get the key's own account by its id"),
        ApiEndpoint("GET", "/v1/accounts", "account", wire.Paging, connected, "Get an empty list", shape=EmptyList),
        of_customer("sources", "payment_source", wire.SourceList),
        of_customer("tax_ids", "tax_id", wire.Paging),
    ]


def balance_routes(handlers: BalanceHandlers) -> list[ApiEndpoint]:
    kind, paths = "balance_transaction", ("/v1/balance_transactions", "/v1/balance/history")  # the second is older
    return [
        ApiEndpoint(
            "GET", "/v1/balance", "balance", wire.Expanding, handlers.balance, "Get the balance", shape=Balance
        ),
        *(
            ApiEndpoint("GET", path, kind, BalanceTransactionList, handlers.lines, "List balance transactions")
            for path in paths
        ),
        *(
            ApiEndpoint("GET", path + "/{id}", kind, wire.Expanding, handlers.line, "Get a balance transaction")
            for path in paths
        ),
    ]


def payout_routes(handlers: PayoutHandlers) -> list[ApiEndpoint]:
    path = "/v1/payouts"
    return [
        ApiEndpoint("GET", path, "payout", PayoutList, handlers.payouts, "List payouts"),
        ApiEndpoint("GET", path + "/{id}", "payout", wire.Expanding, handlers.payout, "Get a payout"),
        ApiEndpoint("POST", path, "payout", PayoutCreate, handlers.create, "Say why not", shape=Payout, offered=False),
    ]


def webhook_routes(handlers: WebhookHandlers) -> list[ApiEndpoint]:
    def route(
        method: str, shape: type[Struct], suffix: str, params: type[wire.Expanding], run: Handler, summary: str
    ) -> ApiEndpoint:
        kind = str(shape.__struct_config__.tag)
        return ApiEndpoint(method, f"/v1/{kind}s{suffix}", kind, params, run, summary, shape=shape)

    return [
        route("GET", Event, "", hooks.EventList, handlers.events, "List events"),
        route("GET", Event, "/{id}", wire.Expanding, handlers.event, "Get an event"),
        route("POST", Event, "/{id}/resend", hooks.EventResend, handlers.resend, "Deliver an event again"),
        route("GET", WebhookEndpoint, "", wire.Paging, handlers.endpoints, "List webhook endpoints"),
        route("GET", WebhookEndpoint, "/{id}", wire.Expanding, handlers.endpoint, "Get a webhook endpoint"),
        route("POST", WebhookEndpoint, "", hooks.EndpointCreate, handlers.create, "Add a webhook endpoint"),
        route("POST", WebhookEndpoint, "/{id}", hooks.EndpointUpdate, handlers.update, "Update a webhook endpoint"),
        route(
            "POST", WebhookEndpoint, "/{id}/rotate_secret", hooks.SecretRotation, handlers.rotate, "Issue a new secret"
        ),
        route("DELETE", DeletedWebhookEndpoint, "/{id}", wire.Expanding, handlers.delete, "Delete a webhook endpoint"),
        route("GET", WebhookAttempt, "", hooks.AttemptList, handlers.attempts, "List delivery attempts"),
    ]
