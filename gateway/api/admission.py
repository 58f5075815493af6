"""Shares one worker among merchants, and turns overload into a quick 429 before anything is written.

A request needs two things. It has a *place* from its first byte to its answer, which bounds memory. And it has a
*slot* at its shard's gate while it is using this process or that shard, which bounds delay: it gives the slot up
before it waits for a provider. A gate's queue is served in turns, one request per merchant, and a hung shard fills
only its own gate.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable

from gateway.core.errors import Refusal, overloaded
from gateway.merchants.merchant import Merchant

GATE_SLOTS = 192  # enough to fill the batches that make peak speed; more would only add delay
# Everyone's delay grows with the number of requests being worked on. So once a shared gate is crowded, a merchant
# gets only a few more slots than the others have on average. Equal merchants can still fill it between them.
CROWDED_SLOTS = 4
LEAD_SLOTS = 2
SHARED_FOR_S = 1.0  # after the last sight of another merchant

MAX_QUEUED_REQUESTS = 4_000  # divided among the gates, so that hung shards cannot use up the places
MAX_QUEUE_WAIT_S = 1.0  # rides out a slow disk
# A merchant with this many requests queued, one of them for this long, is sending more than it can be given.
BACKLOG_REQUESTS = 16
BACKLOG_S = 0.25

PLACES = 10_000  # peak traffic with a provider that takes two seconds
PLACE_BYTES = 16 * 1024  # a larger body takes several places

# A refusal costs about as much as any HTTP request, and a client in a hot loop would spend the worker on them.
# So each is held back, for longer the more that are being held.
REFUSALS_PER_S = 150
MIN_HOLD_S = 0.02
MAX_HOLD_S = 1.0

_TOO_FAST = "Requests are arriving faster than they can be served."

_Turn = asyncio.Future[bool]  # true if it was given a slot


class _Gate:
    def __init__(self, admission: "Admission") -> None:
        self._admission = admission
        self._loop = asyncio.get_running_loop()
        self._taken = 0
        self._held: dict[str, int] = {}
        self._queues: dict[str, OrderedDict[_Turn, float]] = {}  # in the order of their turns; with each one's arrival
        self._queued = 0

    def has_backlog(self, merchant: str) -> bool:
        queue = self._queues.get(merchant)
        if queue is None or len(queue) < BACKLOG_REQUESTS:
            return False
        return self._loop.time() - next(iter(queue.values())) > BACKLOG_S

    def try_enter(self, merchant: str) -> bool:
        if self._taken == GATE_SLOTS or merchant in self._queues or not self._within_share(merchant):
            return False
        self._take(merchant)
        return True

    async def wait(self, merchant: str) -> bool:
        turn: _Turn = self._loop.create_future()
        self._queues.setdefault(merchant, OrderedDict())[turn] = self._loop.time()
        self._queued += 1
        if self._queued > self._admission.queue_limit():
            longest = max(self._queues, key=lambda each: len(self._queues[each]))
            self._give_up(longest, next(reversed(self._queues[longest])))
        timer = self._loop.call_later(MAX_QUEUE_WAIT_S, self._give_up, merchant, turn)
        try:
            return await turn
        except asyncio.CancelledError:
            if turn.cancelled():
                self._give_up(merchant, turn)
            elif turn.result():
                self.leave(merchant)
            raise
        finally:
            timer.cancel()

    def leave(self, merchant: str) -> None:
        self._taken -= 1
        _add(self._held, merchant, -1)
        while self._queues and self._taken < GATE_SLOTS:
            turn_of = next(filter(self._within_share, self._queues), None)
            if turn_of is None:
                return
            queue = self._queues.pop(turn_of)
            turn, _ = queue.popitem(last=False)
            self._queued -= 1
            if queue:
                self._queues[turn_of] = queue
            if not turn.cancelled():
                self._take(turn_of)
                turn.set_result(True)

    def _within_share(self, merchant: str) -> bool:
        own = self._held.get(merchant, 0)
        if self._taken < CROWDED_SLOTS or own < LEAD_SLOTS:
            return True
        average_of_others = (self._taken - own) / max(len(self._held) - 1, 1)
        return own < average_of_others + LEAD_SLOTS or not self._admission.is_shared()

    def _take(self, merchant: str) -> None:
        self._taken += 1
        _add(self._held, merchant, 1)

    def _give_up(self, merchant: str, turn: _Turn) -> None:
        queue = self._queues.get(merchant)
        if queue is not None and turn in queue:
            del queue[turn]
            self._queued -= 1
            if not queue:
                del self._queues[merchant]
            if not turn.cancelled():
                turn.set_result(False)


class Admission:
    def __init__(self, merchant_concurrency: int) -> None:
        self._default_concurrency = merchant_concurrency
        self._loop = asyncio.get_running_loop()
        self._gates: dict[int, _Gate] = {}
        self._requests: dict[str, int] = {}
        self._places: dict[str, int] = {}
        self._free_places = PLACES
        self._held_refusals = 0
        self._last_merchant: str | None = None
        self._shared_until = 0.0

    async def admit(self, merchant: Merchant, body_bytes: int = 0, *, public: bool = False) -> "Ticket":
        """Gives a place for a body of at most this size. The ticket must be used in a `with` block.

        Anyone can get a publishable key, so `public` requests are counted apart and cannot shut the server's out.
        """
        name, places = f"{merchant.id} public" if public else merchant.id, 1 + body_bytes // PLACE_BYTES
        if name != self._last_merchant:
            if self._last_merchant is not None:
                self._shared_until = self._loop.time() + SHARED_FOR_S
            self._last_merchant = name
        gate = self._gates.get(merchant.shard) or self._gates.setdefault(merchant.shard, _Gate(self))
        limit = merchant.terms.concurrency or self._default_concurrency
        if self._requests.get(name, 0) >= limit:
            raise await self._held_back(f"This account already has {limit} requests in flight.")
        # No merchant has more places than are left free, so however slow its requests, it leaves room for others.
        if self._places.get(name, 0) + places > self._free_places or gate.has_backlog(name):
            raise await self._held_back(_TOO_FAST)
        self.count(name, 1, places)
        return Ticket(self, gate, name, places)

    def count(self, merchant: str, requests: int, places: int) -> None:
        _add(self._requests, merchant, requests)
        _add(self._places, merchant, places)
        self._free_places -= places

    def is_shared(self) -> bool:
        return self._loop.time() < self._shared_until

    def queue_limit(self) -> int:
        return MAX_QUEUED_REQUESTS // len(self._gates)

    async def _held_back(self, cause: str) -> Refusal:
        if self._held_refusals < PLACES:
            self._held_refusals += 1
            try:
                await asyncio.sleep(min(max(self._held_refusals / REFUSALS_PER_S, MIN_HOLD_S), MAX_HOLD_S))
            finally:
                self._held_refusals -= 1
        return overloaded(cause)


class Ticket:
    __slots__ = ("_admission", "_gate", "_has_slot", "_merchant", "_places")

    def __init__(self, admission: Admission, gate: _Gate, merchant: str, places: int) -> None:
        self._admission = admission
        self._gate = gate
        self._merchant = merchant
        self._places = places
        self._has_slot = False

    def __enter__(self) -> "Ticket":
        return self

    def __exit__(self, *_: object) -> None:
        self.step_aside()
        self._admission.count(self._merchant, -1, -self._places)

    async def take_turn(self, check_shard: Callable[[], None] = lambda: None) -> None:
        """A queue also stands still behind a hung shard. `check_shard` raises then, since that is no overload."""
        self._has_slot = self._gate.try_enter(self._merchant) or await self._gate.wait(self._merchant)
        if not self._has_slot:
            check_shard()
            raise overloaded(_TOO_FAST)

    def step_aside(self) -> None:
        if self._has_slot:
            self._has_slot = False
            self._gate.leave(self._merchant)


def _add(counts: dict[str, int], merchant: str, change: int) -> None:
    """Keeps no entry for a merchant with nothing in hand."""
    if count := counts.get(merchant, 0) + change:
        counts[merchant] = count
    else:
        del counts[merchant]
