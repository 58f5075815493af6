"""Works through one shard's delivery queues. Each endpoint has a lane of its own, so none waits for another.

Nothing is claimed: a delivery stays in its queue until its attempt is stored, and what is held here is only a copy.
An endpoint with nothing waiting has no lane, and costs nothing.
"""

import asyncio
import contextlib
import heapq
import random
import time
from collections.abc import Callable

from prometheus_client import Counter, Gauge

from gateway.core.clock import Clock, real_ms
from gateway.core.errors import Unavailable
from gateway.core.ids import new_id
from gateway.core.logs import log
from gateway.webhooks.http_client import WebhookClient
from gateway.webhooks.lanes import Lane, ReadScheduler, Sockets
from gateway.webhooks.objects import DeliveryAttempt, Endpoint
from gateway.webhooks.queues import AttemptResult, Delivery, Queues
from gateway.webhooks.retries import next_try_ms
from gateway.webhooks.signing import SigningSecrets
from gateway.wire.shapes import PREFIXES

# After a round, new and silent lanes pause for this many times its length, which throttles them on a busy machine.
PAUSE_ROUNDS = 3
MAX_PAUSE_S = 0.25
ATTEMPTS_PER_STORE = 1_000
TICK_S = 0.1  # business time can jump, so timers are polled
WRONG_KEY_WAIT_MS = 60_000
UNREADABLE_WAIT_MS = 60_000  # each try is a line in the log
DRAIN_S = 2.0  # a post that is cut off after this is sent again by the next dispatcher

_ATTEMPTS = Counter("tillgate_webhook_attempts", "Posts to webhook endpoints", ["result"])
_LANES = Gauge("tillgate_webhook_queues", "Enabled endpoints with a delivery waiting", ["shard"])


class WebhookSender:
    def __init__(
        self,
        queues: Queues,
        client: WebhookClient,
        sockets: Sockets,
        secrets: SigningSecrets,
        clock: Clock,
        is_leader: Callable[[], bool],
    ) -> None:
        self._queues = queues
        self._client = client
        self._sockets = sockets
        self._secrets = secrets
        self._clock = clock
        self._is_leader = is_leader
        self._lanes: dict[str, Lane] = {}
        self._timers: list[tuple[int, str]] = []
        self._scheduler = ReadScheduler()
        self._short_of_sockets: dict[str, None] = {}
        self._sockets_checked_at = 0.0
        self._results: list[AttemptResult] = []
        self._paused = False
        self._must_scan = False
        self._draining = False
        self._to_read = asyncio.Event()
        self._to_store = asyncio.Event()
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> None:
        async with self._tasks:
            self._tasks.create_task(self._store_loop())
            await self._read_loop()

    async def drain(self) -> None:
        self._draining = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_S):
                while self._results or any(lane.posting for lane in self._lanes.values()):  # noqa: ASYNC110
                    await asyncio.sleep(0.02)

    def start_afresh(self) -> None:
        """Rescans the queues, for when PostgreSQL's notifications may have been missed."""
        for endpoint_id in list(self._lanes):
            self.endpoint_changed(endpoint_id)
        self._must_scan = True
        self._to_read.set()

    def endpoint_changed(self, endpoint_id: str) -> None:
        if lane := self._lanes.get(endpoint_id):
            lane.changed = True
            lane.drop_ready()
        self.wake(endpoint_id)

    def wake(self, endpoint_id: str, due_ms: int = 0) -> None:
        lane = self._lanes.get(endpoint_id) or self._lanes.setdefault(endpoint_id, Lane(endpoint_id))
        if lane.due_ms is None or due_ms < lane.due_ms:
            lane.due_ms = due_ms
            if due_ms > self._clock.now_ms():
                heapq.heappush(self._timers, (due_ms, endpoint_id))
        self._advance(lane)

    def _advance(self, lane: Lane) -> None:
        """Starts the posts that the lane has room for. Then it asks for more deliveries, or drops an idle lane."""
        if lane.reading:
            return
        working = self._is_leader() and not self._draining
        while working and lane.ready and lane.posting < lane.window:
            if not self._sockets.has_room_for(lane):
                self._short_of_sockets[lane.id] = None
                break
            lane.posting += 1
            self._sockets.used += 1
            self._tasks.create_task(self._post(lane, *lane.ready.popleft()))
        if lane.due_ms is None:
            if not lane.held:
                del self._lanes[lane.id]
        elif (
            not (lane.ready or lane.awaiting_read)
            and lane.posting < lane.window
            and lane.due_ms <= self._clock.now_ms()
        ):
            self._scheduler.join(lane)
            self._to_read.set()

    async def _read_loop(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(TICK_S):
                    await self._to_read.wait()
            self._to_read.clear()
            _LANES.labels(self._queues.shard).set(len(self._lanes))
            if not self._is_leader():
                continue
            self._fire_timers()
            if self._must_scan:
                await self._scan()
            await self._read_round()

    async def _read_round(self) -> None:
        started = time.monotonic()
        pause_after = not self._paused and self._scheduler.has_unproven()
        if wanted := self._scheduler.take(only_answering=self._paused):
            await self._read(wanted)
            self._to_read.set()
        if pause_after:
            await asyncio.sleep(0)  # starting the posts is part of the round
            self._paused = True
            pause_s = min(PAUSE_ROUNDS * (time.monotonic() - started), MAX_PAUSE_S)
            asyncio.get_running_loop().call_later(pause_s, self._end_pause)

    def _end_pause(self) -> None:
        self._paused = False
        self._to_read.set()

    def _fire_timers(self) -> None:
        look_again = time.monotonic() > self._sockets_checked_at + TICK_S
        if look_again:
            self._sockets_checked_at = time.monotonic()
        due = list(self._short_of_sockets) if look_again else []
        while self._timers and self._timers[0][0] <= self._clock.now_ms():
            due.append(heapq.heappop(self._timers)[1])
        for endpoint_id in due:
            self._short_of_sockets.pop(endpoint_id, None)
            if lane := self._lanes.get(endpoint_id):
                self._advance(lane)

    async def _scan(self) -> None:
        self._must_scan = False
        try:
            waiting = await self._queues.waiting()
        except Unavailable:
            self._must_scan = True
            return
        for endpoint_id, due_ms in waiting.items():
            self.wake(endpoint_id, due_ms)

    async def _read(self, wanted: dict[str, int]) -> None:
        lanes = [self._lanes[endpoint_id] for endpoint_id in wanted]
        for lane in lanes:
            lane.due_ms, lane.awaiting_read, lane.reading, lane.changed = None, False, True, False
        try:
            later = await self._fill(wanted)
        except Unavailable:
            later = dict.fromkeys(wanted, 0)
            await asyncio.sleep(TICK_S)
        for lane in lanes:
            lane.reading = False
            if lane.id in later:
                self.wake(lane.id, later[lane.id])
            else:
                self._advance(lane)

    async def _fill(self, wanted: dict[str, int]) -> dict[str, int]:
        """Returns when each lane that has more waiting is next due."""
        # Copied before the query, because a delivery whose attempt is stored meanwhile may still be in its result.
        held = {each: frozenset(self._lanes[each].held) for each in wanted}
        fronts = await self._queues.peek({each: wanted[each] + len(held[each]) + 1 for each in wanted})
        now_ms = self._clock.now_ms()
        taken: list[tuple[Endpoint, Delivery]] = []
        later = {}
        for endpoint, front in fronts:
            free = [each for each in front if each.id not in held[endpoint.id]]
            if free and endpoint.deleted:
                await self._queues.discard_some(endpoint.id)
                later[endpoint.id] = 0
            elif not free or endpoint.disabled:
                continue
            elif endpoint.key_id != self._secrets.key_id:
                log.error("deliveries held: give the dispatcher the api's webhook-secrets key", endpoint=endpoint.id)
                later[endpoint.id] = now_ms + WRONG_KEY_WAIT_MS
            else:
                due = [each for each in free if each.due_ms <= now_ms][: wanted[endpoint.id]]
                taken += [(endpoint, each) for each in due]
                if len(free) > len(due):
                    later[endpoint.id] = free[len(due)].due_ms
        bodies = await self._queues.bodies({(delivery.event, endpoint.api_version) for endpoint, delivery in taken})
        for endpoint, delivery in taken:
            if (delivery.event, endpoint.api_version) not in bodies:
                await self._queues.hold(endpoint.id, delivery, until_ms := now_ms + UNREADABLE_WAIT_MS)
                later[endpoint.id] = min(later.get(endpoint.id, until_ms), until_ms)
        for endpoint, delivery in taken:
            body = bodies.get((delivery.event, endpoint.api_version))
            if body and not (lane := self._lanes[endpoint.id]).changed:
                lane.held.add(delivery.id)
                lane.ready.append((endpoint, delivery, body))
        return later

    async def _post(self, lane: Lane, endpoint: Endpoint, delivery: Delivery, body: bytes) -> None:
        attempt_id = new_id(PREFIXES["webhook_attempt"], self._clock, self._queues.shard)
        started_ms = self._clock.now_ms()
        signature = self._secrets.header(endpoint, body, real_ms() // 1_000, started_ms)
        reply = await self._client.post(endpoint.url, body, signature, self._secrets.credentials_of(endpoint))
        _ATTEMPTS.labels(reply.fault or "succeeded").inc()
        number, first_ms = delivery.tries + 1, delivery.first_tried_ms or started_ms
        next_ms = next_try_ms(number, first_ms, started_ms, random.random()) if reply.fault else None
        if next_ms is not None:
            next_ms += reply.duration_ms
        attempt = DeliveryAttempt(endpoint.url, number, reply, delivery.resent, next_ms)
        self._results.append(AttemptResult(attempt_id, endpoint, delivery, first_ms, attempt))
        self._to_store.set()
        self._scheduler.record_result(lane, failed=reply.fault is not None)
        lane.posting -= 1
        self._sockets.used -= 1
        self._advance(lane)

    async def _store_loop(self) -> None:
        """Attempts wait here through an outage of the shard. They are few, because nothing can be read meanwhile."""
        while await self._to_store.wait():
            batch = self._results[:ATTEMPTS_PER_STORE]
            try:
                await self._queues.store_attempts(batch)
            except Unavailable:
                await asyncio.sleep(TICK_S)
                continue
            del self._results[: len(batch)]
            if not self._results:
                self._to_store.clear()
            for each in batch:
                lane = self._lanes[each.endpoint.id]
                lane.held.remove(each.delivery.id)
                if each.attempt.next_ms is None:
                    self._advance(lane)
                else:
                    self.wake(lane.id, each.attempt.next_ms)
