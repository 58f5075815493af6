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

_ALPHABET = "BCDFGHJKLMNPQRSTVWXZ"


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


def new_reference(currency: str) -> str:
    if currency not in SYMBOLS:
        raise Refusal(None, f"The shop sells in {' and '.join(SYMBOLS)}.", param="currency")
    return f"{currency}-{''.join(secrets.choice(_ALPHABET) for _ in range(REFERENCE_LETTERS))}"


def price(amount: int, currency: str) -> str:
    return f"{SYMBOLS[currency]}{amount // 100:,}.{amount % 100:02}"


async def intent_of(session: aiohttp.ClientSession, gateway: Gateway, reference: str) -> dict[str, Any]:
    """The order's intent as it stands. A real shop would store its id; this one repeats the create under one key."""
    if not (known := _REFERENCE.fullmatch(reference)):
        raise Refusal("resource_missing", "There is no such order.", status=404)

    async def call(method: str, path: str, body: object = None, key: str | None = None) -> dict[str, Any]:
        headers = {"Authorization": f"Bearer {gateway.merchant.secret_key}"} | ({"Idempotency-Key": key} if key else {})
        try:
            async with session.request(method, gateway.api + path, json=body, headers=headers) as response:
                answer: dict[str, Any] = orjson.loads(await response.read())
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unavailable(f"the api: {type(error).__name__}") from None
        if not response.ok:
            raise Unavailable(f"the api: {answer['error']['message']}")
        return answer

    currency = known[1]
    order = {
        "amount": sum(item.prices[currency] for item in BASKET),
        "currency": currency,
        "order_reference": reference,
        "description": "Demo shop order",
    }
    created = await call("POST", "/v1/payment_intents", order, key=f"order {reference}")
    return await call("GET", f"/v1/payment_intents/{created['id']}?expand[]=payment_method")
