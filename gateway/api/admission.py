"""Admission control: shares one worker fairly among merchants, and answers overload with a 429 before any write.

A request needs two things. It holds a *place* from its first byte to its answer, which bounds memory. It holds a *slot*
at its shard's *gate* while it uses this process or that shard, which bounds latency. It releases the slot before it
waits for a provider. A gate's queue is served round-robin by merchant, and a hung shard fills only its own gate.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable

from msgspec import Struct

from gateway.core.errors import Refusal, overloaded
from gateway.merchants.merchant import Merchant

GATE_SLOTS = 192  # enough to fill the batches that make peak speed; more would only add delay
# Everyone's delay grows with the number of requests being worked on. So once a shared gate is crowded, a merchant
# gets only a few more slots than the others have on average. Equal merchants can still fill it between them.
CROWDED_SLOTS = 32  # about as many as are in use when a worker is nearly full and nothing waits long
LEAD_SLOTS = 2
BURST_SLOTS = 8  # the lead of a merchant with nothing queued, since ordinary traffic bunches by chance
SHARED_FOR_S = 1.0  # a worker counts as shared for this long after it last saw another merchant

MAX_QUEUED_REQUESTS = 4_000  # divided among the gates, so that hung shards cannot use up the places
MAX_QUEUE_WAIT_S = 1.0  # rides out a slow disk
# A merchant with this many requests queued, one of them for this long, is sending more than it can be given.
BACKLOG_REQUESTS = 16
BACKLOG_S = 0.25

PLACES = 10_000  # peak traffic with a provider that takes two seconds
PLACE_BYTES = 16 * 1024  # a larger body takes several places

# A refusal costs about as much as any HTTP request, and a client in a retry loop would use up the worker on them. So
# each refusal is delayed, and for longer when many are being delayed.
REFUSALS_PER_S = 150
MIN_HOLD_S = 0.02
MAX_HOLD_S = 1.0

_TOO_FAST = "Requests are arriving faster than they can be served."

_SlotRequest = asyncio.Future[bool]  # true if it was given a slot


class _Share:
    """What one merchant is using of this worker."""

    __slots__ = ("gate", "places", "queue", "requests", "slots")

    def __init__(self, gate: "_Gate") -> None:
        self.gate = gate
        self.requests = self.places = self.slots = 0
        self.queue: OrderedDict[_SlotRequest, float] | None = None  # with each one's arrival; never empty

    def has_backlog(self, now_s: float) -> bool:
        queue = self.queue
        return queue is not None and len(queue) >= BACKLOG_REQUESTS and now_s - next(iter(queue.values())) > BACKLOG_S


class _Gate:
    def __init__(self, admission: "Admission") -> None:
        self._admission = admission
        self._loop = asyncio.get_running_loop()
        self._taken = 0
        self._holders = 0  # the merchants that have a slot
        self._queueing: dict[_Share, None] = {}  # in round-robin order
        self._queued = 0

    def try_enter(self, share: _Share, lead_slots: int) -> bool:
        own = share.slots
        if self._taken == GATE_SLOTS:
            return False
        if own >= lead_slots and self._taken >= CROWDED_SLOTS:
            average_of_others = (self._taken - own) / max(self._holders - 1, 1)
            if own >= average_of_others + lead_slots and self._admission.is_shared():
                return False
        self._taken += 1
        share.slots = own + 1
        if not own:
            self._holders += 1
        return True

    async def wait(self, share: _Share) -> bool:
        waiter: _SlotRequest = self._loop.create_future()
        if share.queue is None:
            share.queue, self._queueing[share] = OrderedDict(), None
        share.queue[waiter] = self._loop.time()
        self._queued += 1
        if self._queued > self._admission.queue_limit():
            longest = max(self._queueing, key=lambda each: len(each.queue or ()))
            self._give_up(longest, next(reversed(longest.queue or {})))
        timer = self._loop.call_later(MAX_QUEUE_WAIT_S, self._give_up, share, waiter)
        try:
            return await waiter
        except asyncio.CancelledError:
            if waiter.cancelled():
                self._give_up(share, waiter)
            elif waiter.result():
                self.leave(share)
            raise
        finally:
            timer.cancel()

    def leave(self, share: _Share) -> None:
        self._release(share)
        while self._queueing and self._taken < GATE_SLOTS:
            for next_share in self._queueing:
                if self.try_enter(next_share, LEAD_SLOTS):
                    break
            else:
                return
            waiter = next(iter(next_share.queue or ()))
            self._queueing[next_share] = self._queueing.pop(next_share)  # to the back
            self._dequeue(next_share, waiter)
            if waiter.cancelled():
                self._release(next_share)
            else:
                waiter.set_result(True)

    def _release(self, share: _Share) -> None:
        self._taken -= 1
        share.slots -= 1
        if not share.slots:
            self._holders -= 1

    def _give_up(self, share: _Share, waiter: _SlotRequest) -> None:
        if self._dequeue(share, waiter) and not waiter.cancelled():
            waiter.set_result(False)

    def _dequeue(self, share: _Share, waiter: _SlotRequest) -> bool:
        if share.queue is None or share.queue.pop(waiter, None) is None:
            return False
        self._queued -= 1
        if not share.queue:
            share.queue = None
            del self._queueing[share]
        return True


class Admission:
    def __init__(self, merchant_concurrency: int) -> None:
        self.free_places = PLACES
        self._default_concurrency = merchant_concurrency
        self._now_s = asyncio.get_running_loop().time
        self._gates: dict[int, _Gate] = {}
        self._shares: dict[str, _Share] = {}
        self._held_refusals = 0
        self._last_share: _Share | None = None
        self._shared_until = 0.0

    async def admit(self, merchant: Merchant, body_bytes: int = 0, *, public: bool = False) -> "Ticket":
        """Takes the places for a body of at most this size. The ticket must be used in a `with` block.

        Anyone can get a publishable key, so `public` requests are counted apart and cannot crowd out the merchant's
        own.
        """
        name, places = f"{merchant.id} public" if public else merchant.id, 1 + body_bytes // PLACE_BYTES
        share = self._shares.get(name) or self._add_share(name, merchant.shard)
        if share is not self._last_share:
            if self._last_share is not None:
                self._shared_until = self._now_s() + SHARED_FOR_S
            self._last_share = share
        limit = merchant.terms.concurrency or self._default_concurrency
        if share.requests >= limit:
            raise await self._delayed_refusal(f"This account already has {limit} requests in flight.")
        # No merchant has more places than are left free, so however slow its requests, it leaves room for others.
        if share.places + places > self.free_places or (share.queue and share.has_backlog(self._now_s())):
            raise await self._delayed_refusal(_TOO_FAST)
        share.requests += 1
        share.places += places
        self.free_places -= places
        return Ticket(self, share, places)

    def is_shared(self) -> bool:
        return self._now_s() < self._shared_until

    def queue_limit(self) -> int:
        return MAX_QUEUED_REQUESTS // len(self._gates)

    def _add_share(self, name: str, shard: int) -> _Share:
        if shard not in self._gates:
            self._gates[shard] = _Gate(self)
        return self._shares.setdefault(name, _Share(self._gates[shard]))

    async def _delayed_refusal(self, cause: str) -> Refusal:
        if self._held_refusals < PLACES:
            self._held_refusals += 1
            try:
                await asyncio.sleep(min(max(self._held_refusals / REFUSALS_PER_S, MIN_HOLD_S), MAX_HOLD_S))
            finally:
                self._held_refusals -= 1
        return overloaded(cause)


class Ticket(Struct):
    admission: Admission
    share: _Share
    places: int
    has_slot: bool = False

    def __enter__(self) -> "Ticket":
        return self

    def __exit__(self, _kind: object, _error: object, _traceback: object) -> None:
        self.release_slot()
        self.share.requests -= 1
        self.share.places -= self.places
        self.admission.free_places += self.places

    async def acquire_slot(self, check_shard: Callable[[], None] = lambda: None) -> None:
        """A queue also stalls behind a hung shard. `check_shard` raises then, so that the answer is not a 429."""
        share = self.share
        gate = share.gate
        self.has_slot = (share.queue is None and gate.try_enter(share, BURST_SLOTS)) or await gate.wait(share)
        if not self.has_slot:
            check_shard()
            raise overloaded(_TOO_FAST)

    def release_slot(self) -> None:
        if self.has_slot:
            self.has_slot = False
            self.share.gate.leave(self.share)
