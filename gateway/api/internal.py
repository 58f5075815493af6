"""The internal listener, which merchants cannot reach. The CDE and settlement reconciliation call it."""

import asyncio
import hmac
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta

from adapters import card_import, link
from gateway.api.card_imports import CardImports
from gateway.api.card_numbers import refuse_card_numbers
from gateway.api.presenter import Presenter
from gateway.core import logs
from gateway.core.errors import Refusal, Unavailable
from gateway.core.http import Request, Response, api_key, json_response, read_body
from gateway.core.ids import new_id, shard_of
from gateway.core.params import parse_params
from gateway.core.routes import dispatch
from gateway.core.settings import required
from gateway.events.settlement_evidence import MAX_TRANSITIONS, OPEN_OPERATIONS_PATH, TRANSITIONS_PATH, Transition
from gateway.merchants.directory import Directory
from gateway.merchants.merchant import Merchant
from gateway.payments.client_secrets import ClientSecrets
from gateway.payments.customers import Customers
from gateway.payments.engine import Caller, PaymentEngine
from gateway.payments.resolution.reconciliation import apply_transition, open_operation_ids
from gateway.payments.rules.replacements import check_takes_cards
from gateway.storage.database import Database
from gateway.storage.restores.witnesses import StoreWitness, Watermarks, merge_watermarks
from gateway.wire.params import CardMethodUpdate

T = TypeVar("T")

MAX_BODY_BYTES = 2 * 1024 * 1024  # a full batch of transitions

_MISSING = "SELECT unnest($1::text[]) EXCEPT SELECT id FROM payment_methods WHERE id = ANY($1::text[])"


class _Transitions(msgspec.Struct, frozen=True):
    transitions: Annotated[list[Transition], Meta(max_length=MAX_TRANSITIONS)]


class InternalApi:
    def __init__(
        self,
        engine: PaymentEngine,
        directory: Directory,
        customers: Customers,
        presenter: Presenter,
        secrets: ClientSecrets,
    ) -> None:
        self._engine = engine
        self._directory = directory
        self._customers = customers
        self._presenter = presenter
        self._secrets = secrets
        self._link_secret = required(engine.settings.link, "link").secret.encode()
        imports = CardImports(engine, directory)
        self._dispatch = dispatch(
            [
                ("POST", link.CHECK_CARD_ENTRY_PATH, self._check_card_entry),
                ("POST", link.REGISTER_CARD_PATH, self._register_card),
                ("POST", link.MISSING_METHODS_PATH, self._missing_methods),
                ("POST", link.WATERMARKS_PATH, self._witness_vault),
                ("POST", card_import.BEGIN_PATH, partial(_answer, card_import.BeginImport, imports.begin)),
                ("POST", card_import.RESERVE_PATH, partial(_answer, card_import.ReserveIds, imports.reserve)),
                ("POST", card_import.COMMIT_PATH, partial(_answer, card_import.CommitBatch, imports.commit)),
                ("POST", card_import.MAP_PATH, partial(_answer, card_import.ReadMap, imports.read_map)),
                ("POST", TRANSITIONS_PATH, self._transitions),
                ("GET", OPEN_OPERATIONS_PATH, self._open_operations),
            ]
        )

    async def handle(self, request: Request) -> Response:
        if not hmac.compare_digest(api_key(request).encode(), self._link_secret):
            raise Refusal(None, "This listener takes only the link's secret.", status=401)
        return await self._dispatch(request)

    async def _check_card_entry(self, request: Request, _id: str) -> Response:
        entry = await _read(request, link.CheckCardEntry)
        merchant, credential = await self._directory.authenticate(entry.publishable_key)
        if credential.kind != "publishable":
            raise Refusal(None, "Card entry takes the publishable key. Keep the secret key on your server.", status=401)
        intent_id = None
        if entry.client_secret is None:
            credential.require_card_entry()
        else:
            credential.require_intent(self._secrets.owner_of(entry.client_secret) or "")
            intent_id = await self._intent_taking_cards(merchant, entry.client_secret)
        clock = self._engine.clock
        method_id, max_entries = new_id("pm_", clock, merchant.shard), merchant.terms.card_entries
        return json_response(link.CardEntryAllowed(merchant.id, intent_id, clock.now_ms(), method_id, max_entries))

    async def _intent_taking_cards(self, merchant: Merchant, client_secret: str) -> str:
        intent_id = self._secrets.owner_of(client_secret)
        payment = intent_id and await self._engine.shard(merchant.shard).payment(merchant.id, intent_id)
        if not payment:
            message = "The client_secret is not that of one of this merchant's intents."
            raise Refusal("payment_intent_invalid_parameter", message, param="client_secret")
        check_takes_cards(payment, self._engine.limits)
        return payment.intent.id

    async def _register_card(self, request: Request, _id: str) -> Response:
        entry = await _read(request, link.RegisterCard)
        refuse_card_numbers(entry.fields)
        merchant = await self._directory.merchant(entry.merchant)
        caller = Caller(merchant, self._engine.shard(merchant.shard), logs.request_id.get() or "")
        params = parse_params(entry.fields, CardMethodUpdate)
        method = await self._customers.register_card(caller, entry.card, params, entry.method)
        return json_response(self._presenter.shape("payment_method", method))

    async def _missing_methods(self, request: Request, _id: str) -> Response:
        """The CDE erases the cards of these. So a shard that cannot be read fails the whole request."""
        by_shard = defaultdict(list)
        for method_id in (await _read(request, link.MethodIds)).ids:
            if (number := shard_of(method_id)) is not None:
                by_shard[number].append(method_id)
        found = [await self._engine.shard(number).database.fetch(_MISSING, ids) for number, ids in by_shard.items()]
        return json_response(link.MethodIds([method_id for rows in found for (method_id,) in rows]))

    async def _witness_vault(self, request: Request, _id: str) -> Response:
        from_cde = {"vault": {str(run): ms for run, ms in (await _read(request, link.VaultWatermarks)).runs.items()}}
        merged: Watermarks = {}

        async def exchange_with(store: Database) -> bool:
            try:
                merge_watermarks(merged, await StoreWitness(store).exchange(from_cde, {}))
            except Unavailable:
                return False
            return True

        stores = [self._engine.control, *(shard.database for shard in self._engine.shards)]
        if not any(await asyncio.gather(*map(exchange_with, stores))):
            raise Unavailable("no store answers")
        return json_response({"runs": merged.get("vault", {})})

    async def _transitions(self, request: Request, _id: str) -> Response:
        batch = await _read(request, _Transitions)
        verdicts = await asyncio.gather(*(apply_transition(self._engine, each) for each in batch.transitions))
        return json_response({"verdicts": verdicts})

    async def _open_operations(self, _request: Request, _id: str) -> Response:
        return json_response({"operations": await open_operation_ids(self._engine)})


async def _answer(kind: type[T], handler: Callable[[T], Awaitable[object]], request: Request, _id: str) -> Response:
    return json_response(await handler(await _read(request, kind)))


async def _read(request: Request, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(await read_body(request, MAX_BODY_BYTES), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Refusal("parameter_invalid", f"The body cannot be read: {error}.") from None
