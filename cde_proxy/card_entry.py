"""Card entry: the one route that takes a card number. The gateway learns only a token and a few facts."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from adapters.interface import HttpReply
from adapters.link import CHECK_CARD_ENTRY_PATH, REGISTER_CARD_PATH, CardEntryAllowed, CheckCardEntry, RegisterCard
from cde_proxy.api_client import ApiClient
from cde_proxy.card_entry_limits import EntryLimits
from cde_proxy.masking import MIN_CARD_DIGITS
from cde_proxy.validation import TypedCard, read_card
from cde_proxy.vault import Vault
from gateway.core.card_numbers import holds_card
from gateway.core.errors import Refusal
from gateway.core.http import Request, Response, api_key, json_response, read_fields
from gateway.core.params import parse_params
from hotpath import holds_card_number

_FOR_THE_API = ("billing_details", "metadata", "allow_redisplay")


class _Params(Struct, frozen=True):
    type: Literal["card"]
    card: TypedCard
    client_secret: str | None = None  # the api says whether this key may leave it out


class CardEntry:
    def __init__(self, api: ApiClient, limits: EntryLimits, vault: Vault) -> None:
        self._api = api
        self._limits = limits
        self._vault = vault

    async def create_payment_method(self, request: Request, _id: str) -> Response:
        key = api_key(request)
        if request.query_string and any(name.partition("[")[0] == "card" for name in request.query):
            raise Refusal("parameter_invalid", "Send card fields in the body, because URLs are logged.", param="card")
        fields = await read_fields(request)
        described = {name: fields.pop(name) for name in _FOR_THE_API if name in fields}
        if isinstance(typed := fields.get("card"), dict) and "networks" in typed:
            described["card"] = {"networks": typed.pop("networks")}
        params = parse_params(fields, _Params)
        leaving = {"Authorization": key, "client_secret": params.client_secret, **described}
        _refuse_stray_numbers(leaving, params.card)

        checked = await self._api.ask(CHECK_CARD_ENTRY_PATH, CheckCardEntry(key, params.client_secret))
        if checked.status != 200:
            return _pass_on(checked)
        allowed = msgspec.json.decode(checked.body, type=CardEntryAllowed)
        try:
            card = read_card(params.card, allowed.now_ms)
        except Refusal:
            await self._limits.count(allowed, failed=True)
            raise
        await self._limits.count(allowed, failed=False)

        facts = await self._vault.store(card, allowed.merchant, allowed.method)
        registration = RegisterCard(allowed.merchant, facts, described, allowed.method)
        registered = await self._api.ask(REGISTER_CARD_PATH, registration)
        if 400 <= registered.status < 500:  # nothing will ever name this card
            await self._vault.erase([facts.token])
        return _pass_on(registered)


def _refuse_stray_numbers(leaving: dict[str, Any], card: TypedCard) -> None:
    """These values go on to the api, which must never see a card number."""
    entered = "".join(filter(str.isdigit, card.number or "")).encode()
    for name, value in leaving.items():
        is_card = holds_card_number(value) and holds_card(name, value)
        # Not orjson, which refuses the integers beyond 64 bits that a body may hold.
        if is_card or (len(entered) >= MIN_CARD_DIGITS and entered in msgspec.json.encode(value)):
            message = f"{name} holds what looks like a card number. Send it only as card[number]."
            raise Refusal("parameter_invalid", message, param=name)


def _pass_on(reply: HttpReply) -> Response:
    response = json_response(reply.body, reply.status)
    if reply.status in (429, 503):
        response.headers["Stripe-Should-Retry"] = "true"
    return response
