"""Shares one worker among merchants, and turns overload into a quick 429 before anything is written.

Two limits apply. A merchant has only so many requests in flight, waits for providers included. And each shard has a
gate with a few slots, held while a request is using this process or that shard; the queue at a gate is served in
turns, one request per merchant. A gate for each shard means that a hung shard fills no other's slots.
"""

import asyncio
import time
from collections import Counter, deque

from gateway.core.errors import Refusal, overloaded
from gateway.merchants.merchant import Merchant

GATE_SLOTS = 192  # enough to fill the batches that make peak speed; more would only add delay
SHARED_GATE_SLOTS = 32  # the most that one merchant holds while others are about
SHARED_FOR_S = 1.0
MAX_QUEUED_REQUESTS = 2_000
MAX_QUEUE_WAIT_S = 0.5
MAX_IN_FLIGHT_REQUESTS = 10_000  # bounds memory: peak traffic with a provider that takes two seconds


class _Gate:
    def __init__(self) -> None:
        self._free = GATE_SLOTS
        self._held: Counter[str] = Counter()
        self._queues: dict[str, deque[asyncio.Future[bool]]] = {}  # in the order of their turns
        self._queued = 0
        self._last_merchant = ""
        self._shared_until = 0.0

    def try_enter(self, merchant: str) -> bool:
        if merchant != self._last_merchant:
            self._shared_until = time.monotonic() + SHARED_FOR_S if self._last_merchant else 0.0
            self._last_merchant = merchant
        if not self._free or merchant in self._queues or not self._within_share(merchant):
            return False
        self._take(merchant)
        return True

    async def wait(self, merchant: str) -> bool:
        loop = asyncio.get_running_loop()
        turn: asyncio.Future[bool] = loop.create_future()
        self._queues.setdefault(merchant, deque()).append(turn)
        self._queued += 1
        if self._queued > MAX_QUEUED_REQUESTS:
            longest = max(self._queues, key=lambda each: len(self._queues[each]))
            self._give_up(longest, self._queues[longest][0])
        timer = loop.call_later(MAX_QUEUE_WAIT_S, self._give_up, merchant, turn)
        try:
            return await turn
        finally:
            timer.cancel()

    def leave(self, merchant: str) -> None:
        self._free += 1
        self._held[merchant] -= 1
        if not self._held[merchant]:
            del self._held[merchant]
        while self._free and (turn_of := next(filter(self._within_share, self._queues), None)):
            queue = self._queues.pop(turn_of)
            self._queued -= 1
            self._take(turn_of)
            queue.popleft().set_result(True)
            if queue:
                self._queues[turn_of] = queue

    def _within_share(self, merchant: str) -> bool:
        return self._held[merchant] < SHARED_GATE_SLOTS or time.monotonic() > self._shared_until

    def _take(self, merchant: str) -> None:
        self._free -= 1
        self._held[merchant] += 1

    def _give_up(self, merchant: str, turn: asyncio.Future[bool]) -> None:
        if not turn.done():
            self._queues[merchant].remove(turn)  # the oldest, so found at once
            self._queued -= 1
            if not self._queues[merchant]:
                del self._queues[merchant]
            turn.set_result(False)


class Admission:
    def __init__(self, merchant_concurrency: int) -> None:
        self._default_concurrency = merchant_concurrency
        self._gates: dict[int, _Gate] = {}
        self._in_flight: Counter[str] = Counter()
        self._total = 0

    def admit(self, merchant: Merchant) -> "Ticket":
        """The ticket must be used in a `with` block."""
        limit = merchant.terms.concurrency or self._default_concurrency
        if self._in_flight[merchant.id] >= limit:
            raise overloaded(f"This account already has {limit} requests in flight.")
        if self._total >= MAX_IN_FLIGHT_REQUESTS:
            raise _busy()
        self._in_flight[merchant.id] += 1
        self._total += 1
        if merchant.shard not in self._gates:
            self._gates[merchant.shard] = _Gate()
        return Ticket(self, self._gates[merchant.shard], merchant.id)

    def finish(self, merchant: str) -> None:
        self._total -= 1
        self._in_flight[merchant] -= 1
        if not self._in_flight[merchant]:
            del self._in_flight[merchant]


class Ticket:
    __slots__ = ("_admission", "_gate", "_has_slot", "_merchant")

    def __init__(self, admission: Admission, gate: _Gate, merchant: str) -> None:
        self._admission = admission
        self._gate = gate
        self._merchant = merchant
        self._has_slot = False

    def __enter__(self) -> "Ticket":
        return self

    def __exit__(self, *_: object) -> None:
        self.step_aside()
        self._admission.finish(self._merchant)

    async def take_turn(self) -> None:
        self._has_slot = self._gate.try_enter(self._merchant) or await self._gate.wait(self._merchant)
        if not self._has_slot:
            raise _busy()

    def step_aside(self) -> None:
        if self._has_slot:
            self._has_slot = False
            self._gate.leave(self._merchant)


def _busy() -> Refusal:
    return overloaded("Requests are arriving faster than they can be served.")
