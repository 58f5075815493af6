"""The shop's basket and its orders. Prices live here, on the server, and a browser never names one."""

import re
import secrets
from typing import Any

import aiohttp
import orjson
from msgspec import Struct

from gateway.core.errors import Refusal, Unavailable

API_TIMEOUT_S = 15  # longer than the api waits for its own stores
REFERENCE_LETTERS = 16  # 69 bits, since whoever knows a reference can open its order

Intent = dict[str, Any]

_ALPHABET = "BCDFGHJKLMNPQRSTVWXZ"
_MAY_BE_PAID = ("succeeded", "requires_capture", "processing", "requires_action")


class Item(Struct, frozen=True):
    name: str
    detail: str
    picture: str
    prices: dict[str, int]


SYMBOLS = {"usd": "$", "inr": "₹"}
BASKET = (
    Item("Stoneware teapot", "Moss green, 900 ml", "teapot", {"usd": 4_800, "inr": 320_000}),
    Item("Darjeeling first flush", "Loose leaf, 100 g tin", "tin", {"usd": 1_650, "inr": 95_000}),
)

_REFERENCE = re.compile(f"({'|'.join(SYMBOLS)})-[{_ALPHABET}]{{{REFERENCE_LETTERS}}}")


class Keys(Struct, frozen=True):
    secret_key: str
    publishable_key: str


class Gateway(Struct, frozen=True):
    """The part of stack.json that a merchant needs."""

    api: str
    cde: str
    sandbox: str
    merchant: Keys


def price(amount: int, currency: str) -> str:
    return f"{SYMBOLS[currency]}{amount // 100:,}.{amount % 100:02}"


class Orders:
    """Each order is one intent, found by its reference. A real shop would store the intent's id with the order."""

    def __init__(self, session: aiohttp.ClientSession, gateway: Gateway) -> None:
        self._session = session
        self._gateway = gateway

    async def create(self, currency: str) -> str:
        """Returns the reference. Only a new order gets an intent, so no old or mistyped link can be paid again."""
        if currency not in SYMBOLS:
            raise Refusal(None, f"The shop sells in {' and '.join(SYMBOLS)}.", param="currency")
        reference = f"{currency}-{''.join(secrets.choice(_ALPHABET) for _ in range(REFERENCE_LETTERS))}"
        order = {
            "amount": sum(item.prices[currency] for item in BASKET),
            "currency": currency,
            "order_reference": reference,
            "description": "Demo shop order",
        }
        await self._call("POST", "/v1/payment_intents", json=order)
        return reference

    async def intent_of(self, reference: str) -> Intent:
        """If the order has several, the one that is paid or may yet be comes before any newer one."""
        query = {"order_reference": reference, "limit": "100", "expand[]": "data.latest_charge.refunds"}
        found: list[Intent] = []
        if _REFERENCE.fullmatch(reference):
            found = (await self._call("GET", "/v1/payment_intents", params=query))["data"]
        if not found:
            raise Refusal("resource_missing", "There is no such order.", status=404)
        return next((each for each in found if each["status"] in _MAY_BE_PAID), found[0])

    async def _call(self, method: str, path: str, **options: Any) -> dict[str, Any]:
        headers = {"Authorization": f"Bearer {self._gateway.merchant.secret_key}"}
        try:
            async with self._session.request(method, self._gateway.api + path, headers=headers, **options) as response:
                answer: dict[str, Any] = orjson.loads(await response.read())
        except (aiohttp.ClientError, TimeoutError, orjson.JSONDecodeError) as error:
            raise Unavailable(f"the api: {type(error).__name__}") from None
        if not response.ok:
            raise Unavailable(f"the api: {answer['error']['message']}")
        return answer
