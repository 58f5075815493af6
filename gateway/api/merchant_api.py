"""One merchant request from end to end: authenticate, admit, parse, run once, and render."""

import time
from functools import partial

from gateway.api.admission import Admission
from gateway.api.card_numbers import refuse_own_cards
from gateway.api.endpoints import ApiEndpoint
from gateway.api.expansions import Expansion, plan_expansion, with_older_lists
from gateway.api.metrics import RequestTimes
from gateway.api.old_ids import old_ids_in, with_new_ids
from gateway.api.presenter import Presenter
from gateway.api.validation import authorize, check_browser, read_params
from gateway.api.webhook_handlers import RenderedAnswer
from gateway.core import logs
from gateway.core.errors import Refusal, Unavailable
from gateway.core.http import (
    Request,
    Response,
    api_key,
    body_bytes_upper_bound,
    json_response,
    read_body,
    refusal_response,
)
from gateway.events.records import Payment
from gateway.merchants.directory import Directory
from gateway.payments.client_secrets import ClientSecrets
from gateway.payments.engine import Caller, PaymentEngine
from gateway.payments.idempotency import Idempotency, IdempotentResult, attach_key
from gateway.payments.imports.old_ids import OldIds
from gateway.payments.lifecycle import IntentRefusal
from gateway.wire import params as wire
from gateway.wire.api_versions import embeds_lists

_WITH_CLIENT_SECRET = wire.BrowserConfirm, wire.StatusRead


class MerchantApi:
    def __init__(
        self,
        engine: PaymentEngine,
        directory: Directory,
        admission: Admission,
        idempotency: Idempotency,
        presenter: Presenter,
        secrets: ClientSecrets,
    ) -> None:
        self._engine = engine
        self._directory = directory
        self._admission = admission
        self._idempotency = idempotency
        self._presenter = presenter
        self._secrets = secrets
        self._old_ids = OldIds(engine.shards)
        self._times = RequestTimes()

    async def handle(self, endpoint: ApiEndpoint, request: Request, path_id: str) -> Response:
        """Steps 1 and 2 of an attempt. `endpoint.run` takes the other three, in `payments/authorizations.py`."""
        started, status = time.monotonic(), 500
        try:
            merchant, credential = await self._directory.authenticate(api_key(request))
            browser = credential.kind == "publishable"
            authorize(endpoint, request, credential, path_id)
            with await self._admission.admit(merchant, body_bytes_upper_bound(request), public=browser) as ticket:
                body = await read_body(request)
                shard = self._engine.shard(merchant.shard)
                await ticket.acquire_slot(shard.database.raise_if_failing)
                params, lookalikes = read_params(endpoint, request, body, path_id, browser)
                if isinstance(params, _WITH_CLIENT_SECRET):
                    check_browser(params, path_id, self._secrets)
                expand = params.expand
                plan = plan_expansion(endpoint.kind, expand, endpoint.is_list, credential) if expand else {}
                if (version := request.headers.get("Stripe-Version")) and embeds_lists(version) and not browser:
                    plan = with_older_lists(endpoint.kind, plan, credential)
                caller = Caller(merchant, shard, logs.request_id.get() or "", ticket.release_slot)
                if endpoint.method != "GET" and (key := request.headers.get("Idempotency-Key")) is not None:
                    # A browser's keys are kept apart for each intent, so a buyer cannot block or read the server's.
                    attach_key(caller, key, path_id if browser else "", f"{endpoint.method} {request.path}", params)
                if old_ids := old_ids_in(params, path_id, shard.number):
                    new_ids = await self._old_ids.find(shard.number, merchant.id, old_ids)
                    path_id, params = new_ids.get(path_id, path_id), with_new_ids(params, new_ids)

                if endpoint.method == "GET" or endpoint.shape is not None:
                    response = await self._show(endpoint, caller, request.path, path_id, params, plan)
                else:
                    if lookalikes:
                        await refuse_own_cards(caller, path_id, params, lookalikes)
                    run = endpoint.browser if browser and endpoint.browser else endpoint.run
                    answered = await self._idempotency.run_once(caller, partial(run, caller, path_id, params))
                    response = await self._answer(endpoint.kind, caller, answered, path_id, plan, browser)
        except (Refusal, Unavailable) as error:
            status = error.status if isinstance(error, Refusal) else 503
            if isinstance(error, IntentRefusal) and credential.allows(f"{error.intent.kind}s", write=False):
                self._presenter.with_intent(error, browser)
            raise
        else:
            status = response.status
            return response
        finally:
            self._times.observe(endpoint.method, endpoint.path, status, time.monotonic() - started)

    async def _show(
        self, endpoint: ApiEndpoint, caller: Caller, url: str, path_id: str, params: wire.Expanding, plan: Expansion
    ) -> Response:
        """Answers a read, or an endpoint that handles its own idempotency key and renders its own answer."""
        found = await endpoint.run(caller, path_id, params)
        if isinstance(found, RenderedAnswer):
            return _replaying(json_response(found.shape), found.replay_of)
        if endpoint.is_list:
            return json_response(await self._presenter.listed(caller, endpoint.kind, found, url, plan))
        return json_response(await self._presenter.expanded(caller, endpoint.kind, found, path_id, plan))

    async def _answer(
        self, kind: str, caller: Caller, answered: IdempotentResult, shown_id: str, plan: Expansion, browser: bool
    ) -> Response:
        """Answers a change with its object, or with a 402 if the provider declined what the request asked for."""
        subject, decline = answered.subject, None
        if isinstance(subject, Payment):
            decline = self._presenter.decline(subject, answered.request, browser)
            if kind == "refund" and not shown_id.startswith("re_"):
                shown_id = next(each.id for each in subject.operations if each.request == answered.request)
        if decline is not None:
            if "charges" in plan and kind in decline.details:
                charges = {"charges": plan["charges"]}
                decline.details[kind] = await self._presenter.expanded(
                    caller, kind, subject, "", charges, changing=True
                )
            response = refusal_response(decline)
        elif isinstance(subject, Payment) and (browser or (kind == subject.intent.kind and not plan)):
            response = json_response(self._presenter.intent(subject.intent, browser))
        else:
            shown = await self._presenter.expanded(caller, kind, subject, shown_id, plan, changing=True)
            response = json_response(shown)
        return response if answered.request == caller.request else _replaying(response, answered.request)


def _replaying(response: Response, original_request: str | None) -> Response:
    if original_request is not None:
        response.headers.update({"Idempotent-Replayed": "true", "Original-Request": original_request})
    return response
