"""One merchant request from end to end: authenticate, admit, parse, run once, and render."""

import time
from functools import cache
from typing import Any

from prometheus_client import Histogram

from gateway.api.admission import Admission
from gateway.api.endpoints import Endpoint
from gateway.api.presenter import Expansion, Presenter, plan_expansion
from gateway.api.webhook_calls import Shown
from gateway.core import logs
from gateway.core.errors import Refusal, Unavailable, no_such
from gateway.core.http import (
    Request,
    Response,
    api_key,
    decode_fields,
    json_response,
    most_body_bytes,
    read_body,
    refusal_response,
)
from gateway.core.params import parse_params
from gateway.events.records import Payment
from gateway.merchants.credentials import Credential
from gateway.merchants.directory import Directory
from gateway.payments.client_secrets import ClientSecrets
from gateway.payments.customers import CARDS_GO_TO_THE_CDE
from gateway.payments.idempotency import MAX_KEY_CHARS, Idempotency, digest_of, fingerprint_of
from gateway.payments.lifecycle import IntentRefusal
from gateway.payments.plane import Caller, Plane
from gateway.wire import params as wire
from gateway.wire.shapes import PREFIXES
from hotpath import holds_card_number

_REQUESTS = Histogram(
    "tillgate_api_request_seconds",
    "Merchant API requests, and how long they took",
    ["method", "route", "status"],
    buckets=(0.005, 0.025, 0.1, 0.25, 1, 3, 8, 20),
)
_timer = cache(_REQUESTS.labels)


class MerchantApi:
    def __init__(
        self,
        plane: Plane,
        directory: Directory,
        admission: Admission,
        idempotency: Idempotency,
        presenter: Presenter,
        secrets: ClientSecrets,
    ) -> None:
        self._plane = plane
        self._directory = directory
        self._admission = admission
        self._idempotency = idempotency
        self._presenter = presenter
        self._secrets = secrets

    async def handle(self, endpoint: Endpoint, request: Request, path_id: str) -> Response:
        started = time.monotonic()
        status = 500
        try:
            response = await self._handle(endpoint, request, path_id)
            status = response.status
            return response
        except (Refusal, Unavailable) as error:
            status = error.status if isinstance(error, Refusal) else 503
            raise
        finally:
            _timer(endpoint.method, endpoint.path, status).observe(time.monotonic() - started)

    async def _handle(self, endpoint: Endpoint, request: Request, path_id: str) -> Response:
        merchant, credential = await self._directory.authenticate(api_key(request))
        browser = credential.kind == "publishable"
        _authorize(endpoint, request, credential)
        with await self._admission.admit(merchant, most_body_bytes(request), public=browser) as ticket:
            body = await read_body(request)
            shard = self._plane.shard(merchant.shard)
            try:
                await ticket.take_turn()
            except Refusal:
                if shard.database.failing:  # the queue stood still for that reason, and not for overload
                    raise Unavailable(f"{shard.database.name} is not answering") from None
                raise
            params = _parse(decode_fields(request, body), wire.BrowserConfirm if browser else endpoint.params)
            if path_id and not endpoint.is_list and not path_id.startswith(PREFIXES[endpoint.kind]):
                raise no_such(endpoint.kind, path_id)
            if isinstance(params, wire.BrowserConfirm):
                self._check_browser(params, path_id)
            plan = plan_expansion(endpoint.kind, params.expand, endpoint.is_list, credential) if params.expand else {}
            caller = Caller(merchant, shard, logs.request_id.get() or "", ticket.step_aside)
            if endpoint.shape is not None:
                return await _answer_shown(endpoint, request, caller, path_id, params)
            if endpoint.is_list:
                page = await endpoint.run(caller, path_id, params)
                return json_response(await self._presenter.listed(caller, endpoint.kind, page, request.path, plan))
            if endpoint.method == "GET":
                subject = await endpoint.run(caller, path_id, params)
                return json_response(await self._presenter.expanded(caller, endpoint.kind, subject, path_id, plan))
            if key := request.headers.get("Idempotency-Key"):
                # A browser's keys are kept apart for each intent, so a buyer can neither block nor read the server's.
                _attach_key(caller, key, path_id if browser else "", f"{endpoint.method} {request.path}", params)
            try:
                return await self._change(endpoint, caller, path_id, params, plan, browser)
            except IntentRefusal as refusal:
                if credential.allows(f"{refusal.intent.kind}s", write=False):
                    self._presenter.with_intent(refusal, browser)
                raise

    def _check_browser(self, params: wire.BrowserConfirm, intent_id: str) -> None:
        if self._secrets.owner_of(params.client_secret) != intent_id:
            message = "The client_secret is not this intent's."
            raise Refusal("payment_intent_invalid_parameter", message, param="client_secret")
        if params.expand:
            raise Refusal("secret_key_required", "Only a secret key can expand.", param="expand")

    async def _change(
        self, endpoint: Endpoint, caller: Caller, path_id: str, params: wire.Expanding, plan: Expansion, browser: bool
    ) -> Response:
        run = endpoint.browser if browser and endpoint.browser else endpoint.run
        answered = await self._idempotency.once(caller, lambda: run(caller, path_id, params))
        subject, shown_id = answered.subject, path_id
        decline = None
        if isinstance(subject, Payment):
            decline = self._presenter.decline(subject, answered.request, browser)
            if endpoint.kind == "refund" and not path_id:
                shown_id = next(each.id for each in subject.operations if each.request == answered.request)
        if decline is not None:
            response = refusal_response(decline)
        elif browser and isinstance(subject, Payment):
            response = json_response(self._presenter.intent(subject.intent, for_browser=True))
        else:
            shown = await self._presenter.expanded(caller, endpoint.kind, subject, shown_id, plan, changing=True)
            response = json_response(shown)
        if answered.request != caller.request:
            response.headers["Idempotent-Replayed"] = "true"
            response.headers["Original-Request"] = answered.request
        return response


async def _answer_shown(
    endpoint: Endpoint, request: Request, caller: Caller, path_id: str, params: wire.Expanding
) -> Response:
    if endpoint.method != "GET" and (key := request.headers.get("Idempotency-Key")):
        _attach_key(caller, key, "", f"{endpoint.method} {request.path}", params)
    shown: Shown = await endpoint.run(caller, path_id, params)
    response = json_response(shown.shape)
    if shown.replay_of is not None:
        response.headers.update({"Idempotent-Replayed": "true", "Original-Request": shown.replay_of})
    return response


def _authorize(endpoint: Endpoint, request: Request, credential: Credential) -> None:
    if credential.kind == "secret":
        credential.require(endpoint.resource, write=endpoint.method != "GET")
    elif endpoint.browser is None:
        message = "A publishable key can only confirm an intent, with its client_secret. Use a secret key."
        raise Refusal("secret_key_required", message, status=401)
    for header in ("Stripe-Account", "Stripe-Context"):
        if header in request.headers:
            message = f"{header} is not supported: a key acts for its own merchant, and money goes nowhere else."
            raise Refusal("parameter_unsupported", message, param=header)


def _parse(fields: dict[str, Any], schema: type[wire.Expanding]) -> wire.Expanding:
    inline = fields.get("payment_method_data")
    if "card" in fields or (isinstance(inline, dict) and "card" in inline):
        param = "card" if "card" in fields else "payment_method_data[card]"
        raise Refusal("card_data_refused", CARDS_GO_TO_THE_CDE, param=param)
    refuse_card_numbers(fields)
    if not wire.UNHONOURED.isdisjoint(fields) and (
        names := wire.UNHONOURED & fields.keys() - {*schema.__struct_fields__}
    ):
        name = min(names)
        message = f"{name} is not supported. It would change where or how money moves, which Tillgate cannot honour."
        raise Refusal("parameter_unsupported", message, param=name)
    return parse_params(fields, schema)


def refuse_card_numbers(fields: dict[str, Any]) -> None:
    if holds_card_number(fields):
        name = next(name for name, value in fields.items() if holds_card_number([name, value]))
        message = (
            f"{name} holds what looks like a card number, which cannot be stored here. "
            "If it is a reference of your own, put a letter directly before its digits."
        )
        raise Refusal("card_data_refused", message, param=name)


def _attach_key(caller: Caller, key: str, namespace: str, target: str, params: wire.Expanding) -> None:
    if len(key) > MAX_KEY_CHARS:
        raise Refusal("parameter_invalid", f"An Idempotency-Key has at most {MAX_KEY_CHARS} characters.")
    caller.digest = digest_of(caller.merchant.id, namespace, key)
    caller.fingerprint = fingerprint_of(target, params)
    caller.idempotency_key = logs.scrub(key)  # this copy is shown in events
