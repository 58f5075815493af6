"""Makes the simulated providers misbehave, and sends the callbacks that no honest provider would."""

import asyncio
import itertools
import time
from random import Random
from typing import Any

import msgspec
import orjson

from adapters.sandbox import PROVIDERS
from adapters.sandbox.protocol import Answer, Code, Event, signed_headers
from loadtests.faults.checks import ANSWERED
from loadtests.faults.client import TIMEOUT_S, ApiObject, Order
from loadtests.faults.evidence import Evidence
from loadtests.faults.fault_counts import FaultCounts
from loadtests.faults.pool import Pool, Reply, request

LATENCY_MS = 40  # so that there are always calls to be caught in flight
SPELL_S = 0.7  # of one fault, or until it has struck
STRIKES_A_SECOND = 4  # at least, on the providers as a whole
MIN_SHARE, MAX_SHARE = 0.03, 0.2  # of calls: enough to matter at any rate, and few enough to leave breakers closed
STALE_S = 600

_MONEY = ["authorize", "capture", "void", "refund"]
_SILENT = {"callbacks": "none"}
FAULTS: dict[str, dict[str, object]] = {
    "hangs": {"reply": "hang", **_SILENT},
    "hangs, and calls back": {"reply": "hang"},
    "resets": {"reply": "reset", **_SILENT},
    "resets, and calls back twice": {"reply": "reset", "callbacks": "twice"},
    "resets, having done nothing": {"decision": "ignore", "reply": "reset"},
    "declines behind an HTML 502": {"decision": "decline", "reply": "html_502", **_SILENT},
    "cuts its reply short, and calls back late": {"reply": "truncated", "callbacks": "late"},
    "answers with an unknown code": {"reply": "unknown_code", **_SILENT},
    "calls back before it replies": {"decision": "pending_then_approve", "callbacks": "early"},
    "answers 500, and rolls forward": {"decision": "roll_forward", "reply": "server_error"},
    "answers 500, and rolls back": {"decision": "roll_back", "reply": "server_error"},
    "is rejected by the scheme, and resubmits": {"decision": "reject_then_approve"},
    "is rejected by the scheme for good": {"decision": "reject_then_decline"},
}
# What each wrong callback claims is the opposite of what the gateway should end by believing.
_OF_OPEN_PAYMENTS = ("forged", "for another amount", "stale", "from another provider")
_OF_ENDED_PAYMENTS = ("contradicting an end", "replayed", "for no such payment")
LIES = (*_OF_OPEN_PAYMENTS, *_OF_ENDED_PAYMENTS)


class Providers:
    def __init__(self, sandbox: Pool, api: Pool, secret: str, evidence: Evidence, tallies: FaultCounts) -> None:
        self.unruly = False
        self.each_has_struck = asyncio.Event()
        self._share = 0.0
        self._sandbox = sandbox
        self._api = api
        self._secret = secret
        self._evidence = evidence
        self._tallies = tallies
        self._lies = {True: itertools.cycle(_OF_OPEN_PAYMENTS), False: itertools.cycle(_OF_ENDED_PAYMENTS)}

    async def call(self, method: str, path: str, body: str = "") -> Reply:
        return await self._sandbox.insist(request(method, path, body.encode()), TIMEOUT_S)

    async def control(self, method: str, path: str, body: object = None) -> Any:
        """None if it was refused, as a dispute is on money that the provider never took."""
        reply = await self.call(method, path, msgspec.json.encode(body).decode() if body is not None else "")
        return orjson.loads(reply.body) if reply.status == 200 else None

    async def behave(self, latency_ms: int = LATENCY_MS, **fault: object) -> None:
        for name in PROVIDERS:
            if await self.control("PUT", f"/providers/{name}/behaviour", {"latency_ms": latency_ms, **fault}) is None:
                raise RuntimeError(f"The sandbox does not know the behaviour {fault}")

    async def misbehave(self, dice: Random, rate: float, enough: asyncio.Event) -> None:
        """Takes the faults in turn, round after round, until `enough` is set."""
        self.unruly, self._share = True, min(max(STRIKES_A_SECOND / rate, MIN_SHARE), MAX_SHARE)
        for turn in itertools.count():
            if turn % len(FAULTS) == 0:
                names = dice.sample(list(FAULTS), len(FAULTS))
            if enough.is_set():
                break
            name = names[turn % len(FAULTS)]
            await self.behave(fault=FAULTS[name], probability=self._share, operations=_MONEY, seed=dice.getrandbits(32))
            struck = 0
            while not struck and not enough.is_set():
                await asyncio.sleep(SPELL_S)
                counts = [await self.control("GET", f"/providers/{each}/behaviour") for each in PROVIDERS]
                struck = sum(each["struck"] for each in counts)
            self._tallies.add(f"provider {name}", struck)
            if turn + 1 == len(FAULTS):
                self.each_has_struck.set()
        self.unruly = False
        await self.behave()

    async def lie_about(self, order: Order, intent: ApiObject, currency: str) -> None:
        is_open = intent.status in ("processing", "requires_action")
        if order.dice.random() > (1 if intent.status == "processing" else self._share) or not (
            self.unruly and intent.latest_charge
        ):
            return
        journal = (await self.control("GET", f"/journal?payment_intent={intent.id}"))["data"]
        entry = next((each for each in journal if each["reference"] == intent.latest_charge), None)
        if entry is None or "rejected" in entry:  # a decline would be believed of that one, and rightly
            return
        lie, provider, reference = next(self._lies[is_open]), entry["provider"], entry["reference"]
        if lie == "from another provider":
            provider = next(name for name in PROVIDERS if name != provider and PROVIDERS[name] == PROVIDERS[provider])
        if lie == "for no such payment":
            reference = reference.swapcase()
        claim = Answer("approved", reference, entry["provider_ref"])
        if entry["approved"] and lie != "for another amount":
            claim = Answer("declined", reference, entry["provider_ref"], Code.DECLINED)
        amount = order.amount + (lie == "for another amount")
        body = msgspec.json.encode(Event(f"evt_wrong{order.number}", reference, amount, currency, answer=claim))
        secret = self._secret[::-1] if lie == "forged" else self._secret
        signed = signed_headers(secret, int(time.time()) - STALE_S * (lie == "stale"), f"n{order.number}", body)
        message = request("POST", f"/callbacks/{provider}", body, "".join(f"{k}: {v}\r\n" for k, v in signed.items()))
        status = (await self._api.exchange(message, TIMEOUT_S)).status
        if lie == "replayed" and status == 200:
            status = (await self._api.exchange(message, TIMEOUT_S)).status
        if status == 500 or (status == 200 and lie in ("forged", "stale", "replayed")):
            self._evidence.find(ANSWERED, f"a callback that was {lie} was answered with {status}", intent.id)
        self._tallies.add(f"callback {lie}", int(200 <= status < 500))
