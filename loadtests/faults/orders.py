"""The mix of traffic: what becomes of one order, from the first request to a refund or a dispute."""

import asyncio
from urllib.parse import urlencode, urlsplit

from loadtests.faults.client import ApiObject, Client, Order
from loadtests.faults.providers import Providers

INTENTS = "/v1/payment_intents"
MAX_CONFIRMS = 3  # a buyer who is declined tries again
AFTER_DECLINE_S = 0.3

# Each with its weight. `None` is one of the merchant's vaulted cards.
_CARDS = {
    None: 80,
    "pm_card_chargeDeclined": 5,
    "pm_card_softDeclineOnce": 4,
    "pm_card_authenticationRequired": 4,
    "pm_card_pendingRefund": 3,
}
_CARDS_WITH_LOST_ANSWERS = {"pm_card_resetApproved": 1, "pm_card_timeoutApproved": 1, "pm_card_timeoutDeclined": 2}
_UPI = "payment_method_data[type]=upi"


class Buyers:
    def __init__(self, client: Client, providers: Providers) -> None:
        self._client = client
        self._providers = providers

    async def place(self, order: Order) -> None:
        draw = order.dice.random
        currency = "inr" if draw() < 0.1 else "jpy" if draw() < 0.2 else "usd"
        method = _UPI if currency == "inr" else self._card(order)
        terms = f"amount={order.amount}&currency={currency}"
        if named := draw() < 0.5:  # the others have only their idempotency keys to guard them
            terms += f"&order_reference=order{order.number}"
        if currency != "inr" and draw() < 0.15:
            terms += "&capture_method=manual"

        if draw() < 0.75:
            intent = await self._client.post(order, INTENTS, f"{terms}&{method}&confirm=true")
        elif (intent := await self._client.post(order, INTENTS, terms)).id:
            intent = await self._client.post(order, f"{INTENTS}/{intent.id}/confirm", method)
        another = _UPI if currency == "inr" else f"payment_method={order.dice.choice(order.seller.cards)}"
        for _ in range(MAX_CONFIRMS - 1):
            if intent.status == "requires_payment_method" and draw() < 0.8:
                await asyncio.sleep(AFTER_DECLINE_S)
                intent = await self._client.post(order, f"{INTENTS}/{intent.id}/confirm", another)
        await self._providers.lie_about(order, intent, currency)

        if intent.status == "processing" and named:  # the buyer starts again, though told not to
            await self._client.post(order, INTENTS, f"{terms}&{another}&confirm=true")
        elif intent.next_action and draw() < 0.9:  # the rest walk away
            await self._act(intent, "complete" if draw() < 0.85 else "fail")
        elif intent.status == "requires_capture":
            intent = await self._end_hold(order, intent)
        if intent.status == "succeeded":
            await self._aftermath(order, intent, may_dispute=currency != "inr")

    def _card(self, order: Order) -> str:
        cards = _CARDS | _CARDS_WITH_LOST_ANSWERS if self._providers.unruly else _CARDS
        [card] = order.dice.choices(list(cards), list(cards.values()))
        return f"payment_method={card or order.dice.choice(order.seller.cards)}&return_url=http://127.0.0.1/back"

    async def _act(self, intent: ApiObject, result: str) -> None:
        assert intent.next_action is not None
        action = intent.next_action[intent.next_action["type"]]
        if "link" in action:
            await self._providers.call("POST", "/upi/pay", urlencode({"link": action["link"], "result": result}))
        else:
            await self._providers.call("POST", urlsplit(action["url"]).path, f"result={result}")

    async def _end_hold(self, order: Order, intent: ApiObject) -> ApiObject:
        draw = order.dice.random()
        if draw < 0.7:
            part = f"amount_to_capture={order.amount * 3 // 4}" if draw < 0.3 else ""
            return await self._client.post(order, f"{INTENTS}/{intent.id}/capture", part)
        return await self._client.post(order, f"{INTENTS}/{intent.id}/cancel") if draw < 0.9 else intent

    async def _aftermath(self, order: Order, intent: ApiObject, *, may_dispute: bool) -> None:
        draw, paid = order.dice.random(), intent.amount_received or 0

        async def refund(amount: int) -> None:
            await self._client.post(order, "/v1/refunds", f"payment_intent={intent.id}&amount={amount}")

        if draw < 0.08:
            await refund(paid // 3)
        elif draw < 0.10:
            await refund(paid)
        elif draw < 0.13:  # only one of these can fit
            await asyncio.gather(refund(paid * 3 // 5), refund(paid * 3 // 5))
        elif draw < 0.16 and may_dispute:
            callbacks = order.dice.choice(("prompt", "twice", "reversed"))
            for status in order.dice.choice((("open",), ("open", "won"), ("open", "lost"))):
                news = {"payment_intent": intent.id, "status": status, "callbacks": callbacks}
                await self._providers.control("POST", "/disputes", news)
        elif draw < 0.19:  # as at Razorpay: a win is challenged, and money is taken only for a loss
            about = {"payment_intent": intent.id, "deducted": "when_lost"}
            about["callbacks"] = order.dice.choice(("prompt", "twice", "reversed"))
            again = order.dice.choice((("open",), ("open", "won"), ("open", "lost"), ("lost",)))
            for stage, status in ((1, "open"), (1, "won"), *((2, each) for each in again)):
                await self._providers.control("POST", "/disputes", about | {"status": status, "stage": stage})
