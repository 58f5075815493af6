"""The merchants' servers: each request is repeated under its key until it has an answer, which is written down."""

import asyncio
import contextlib
import re
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

import msgspec
from msgspec import Struct

from gateway.core.ids import shard_of
from loadtests.faults.checks import ANSWERED
from loadtests.faults.evidence import Evidence
from loadtests.faults.pool import Pool, request
from loadtests.workload import LoadMerchant

FIRST_AMOUNT = 1_000  # an order's amount is this plus its number
TIMEOUT_S = 30  # above the api's slowest answer
HASTY_TIMEOUT_S, HASTY_SHARE = 1, 0.2  # these give up on their first try while it is still running
DOUBLED_SHARE = 0.03  # these are sent twice at once
RETRY_PAUSES_S = (0.05, 0.2, 0.5, 1)
GIVE_UP_AFTER_S = 300  # longer than PostgreSQL takes to recover
REDELIVERED = 20  # of the latest requests, after each fault
REDELIVERY_GAP_S = 0.2  # so that some meet a stack that is recovering, and most one that believes itself well

_TRY_AGAIN = (0, 409, 429, 500, 503)
_FAIR_REFUSALS = ("order_already_has_payment", "payment_intent_unexpected_state", "amount_too_large")
_AFTER_A_RESTORE = ("idempotency_answer_lost", "resource_missing")  # fair only of an intent that a recovery named
_INTENT = re.compile(r"pi_\w+")


class ApiObject(Struct, gc=False):
    """An intent, a refund or an error."""

    id: str = ""
    status: str = ""
    amount: int = 0
    amount_received: int | None = None
    latest_charge: str | None = None
    next_action: dict[str, Any] | None = None
    error: "Error | None" = None


class Error(Struct, gc=False):
    code: str | None = None
    decline_code: str | None = None
    message: str = ""
    charge: str | None = None
    payment_intent: ApiObject | None = None


_decode = msgspec.json.Decoder(ApiObject).decode


class Order:
    """All that it does follows from the run's seed, its number and the answers that it gets."""

    def __init__(self, seed: int, number: int, sellers: Sequence[LoadMerchant]) -> None:
        self.number = number
        self.amount = FIRST_AMOUNT + number
        self.seller = seller_of(self.amount, sellers)
        self.dice = Random(seed << 32 | number)
        self.requests = 0


Sent = tuple[Order, bytes, bool, str]  # with the request, whether it confirms, and the id in its answer


def seller_of(amount: int, sellers: Sequence[LoadMerchant]) -> LoadMerchant:
    return sellers[amount % len(sellers)]


class Client:
    def __init__(self, api: Pool, evidence: Evidence) -> None:
        self.api = api
        self.attempts = 0  # confirms, however often each was repeated
        self.repeats = 0
        self.answers: Counter[str] = Counter()
        self._evidence = evidence
        self._latest: deque[Sent] = deque(maxlen=REDELIVERED)
        self._remembered: list[Sent] | None = None

    async def post(self, order: Order, path: str, form: str = "") -> ApiObject:
        """For a refusal, the answer has an `error` and is otherwise the intent, if the refusal shows one."""
        confirms = path.endswith("/confirm") or "confirm=true" in form
        self.attempts += confirms
        order.requests += 1
        key = f"order{order.number}-{order.requests}"
        headers = f"Authorization: Bearer {order.seller.secret_key}\r\nIdempotency-Key: {key}\r\n"
        message, draw = request("POST", path, form.encode(), headers), order.dice.random()
        if draw < DOUBLED_SHARE:
            self.repeats += 1
            shown, other = await asyncio.gather(*(self._insist(order, message, confirms) for _ in range(2)))
            self._compare(shown.id, other)
        else:
            shown = await self._insist(order, message, confirms, hasty=draw > 1 - HASTY_SHARE)
        self.answers[_outcome(shown)] += 1
        if shown.id and (shown.error is None or shown.error.decline_code):  # a refusal is carried out afresh
            self._latest.append(sent := (order, message, confirms, shown.id))
            if self._remembered is not None:
                self._remembered.append(sent)
        return shown

    @contextlib.contextmanager
    def remembering(self) -> Iterator[list[Sent]]:
        """Every request that is answered within the block."""
        self._remembered = []
        try:
            yield self._remembered
        finally:
            self._remembered = None

    def take_latest(self) -> list[Sent]:
        return [self._latest.pop() for _ in range(len(self._latest))]

    async def redeliver(self, answered: list[Sent], gap_s: float) -> None:
        """As a merchant's job queue does after an outage, with requests that had their answers before it."""

        async def again(place: int, order: Order, message: bytes, confirms: bool, first_id: str) -> None:
            await asyncio.sleep(place * gap_s)
            self._compare(first_id, await self._insist(order, message, confirms))

        self.repeats += len(answered)
        await asyncio.gather(*(again(place, *each) for place, each in enumerate(answered)))

    def _compare(self, first_id: str, shown: ApiObject) -> None:
        if first_id and shown.id and first_id != shown.id:
            self._evidence.find(ANSWERED, "one key was answered with two objects", f"{first_id} {shown.id}")

    async def _insist(self, order: Order, message: bytes, confirms: bool, *, hasty: bool = False) -> ApiObject:
        give_up_at, tries, shard = time.monotonic() + GIVE_UP_AFTER_S, 0, shard_of(order.seller.merchant)
        while True:
            reply = await self.api.exchange(message, HASTY_TIMEOUT_S if hasty and not tries else TIMEOUT_S, shard)
            if reply.status == 500:
                self._evidence.find(ANSWERED, "the api failed on a request", reply.body.decode())
            if reply.status not in _TRY_AGAIN:
                return self._note(reply.status, _decode(reply.body), confirms)
            if time.monotonic() > give_up_at:
                self._evidence.find(ANSWERED, "a request never had an answer", f"order {order.number}")
                return ApiObject(error=Error("unanswered"))
            await asyncio.sleep(RETRY_PAUSES_S[min(tries, len(RETRY_PAUSES_S) - 1)])
            tries += 1
            self.repeats += 1

    def _note(self, status: int, shown: ApiObject, confirms: bool) -> ApiObject:
        if (error := shown.error) is not None:
            if error.code in _AFTER_A_RESTORE and (intent := _INTENT.search(error.message)):
                self._evidence.add("refused", intent[0], error.code)
            elif status != 402 and error.code not in _FAIR_REFUSALS:
                self._evidence.find(ANSWERED, "a good request was refused", f"{status} {error.code} {error.message}")
            if status == 402 and confirms and error.charge:
                self._evidence.add("told", error.charge, "failed", 0)
            shown = msgspec.structs.replace(error.payment_intent or shown, error=error)
        if shown.id:
            self._evidence.add("told", shown.id, shown.status, money_of(shown))
        return shown


def money_of(shown: ApiObject) -> int:
    return shown.amount if shown.amount_received is None else shown.amount_received


def _outcome(shown: ApiObject) -> str:
    if shown.error is not None:
        return "not_sent" if shown.error.decline_code == "not_sent" else shown.error.code or "refused"
    return f"refund {shown.status}" if shown.id.startswith("re_") else shown.status
