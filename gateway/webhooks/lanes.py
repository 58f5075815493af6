"""Keeps a slow endpoint from delaying the others. It does no I/O.

A *lane* is one endpoint's deliveries in memory, with its limit on concurrent posts. Lanes share two things: the reads
of the queues, which ReadScheduler hands out in rounds, and the process's sockets.
"""

from collections import OrderedDict, deque
from typing import Literal

from gateway.webhooks.objects import Endpoint
from gateway.webhooks.queues import Delivery

# Posts in flight to one endpoint. Each success allows one more and each failure halves them.
MIN_WINDOW = 2
MAX_WINDOW = 32
WINDOWS_AHEAD = 4  # how much is read at once for an endpoint that is answering
LaneState = Literal["answering", "new", "silent"]
# Deliveries read in one round, for all the lanes in each state. Opening a connection costs CPU, so silent endpoints get
# a small part of each round, and wait in a queue of their own.
READS_PER_ROUND: dict[LaneState, int] = {"answering": 256, "new": 12, "silent": 8}
REMEMBERED_ENDPOINTS = 20_000  # whose last post succeeded; one that is evicted counts as new again


class Lane:
    __slots__ = ("awaiting_read", "changed", "due_ms", "failed", "held", "id", "posting", "reading", "ready", "window")

    def __init__(self, endpoint_id: str) -> None:
        self.id = endpoint_id
        self.ready: deque[tuple[Endpoint, Delivery, bytes]] = deque()
        self.held: set[int] = set()  # deliveries that are ready, being posted, or whose attempt is not stored yet
        self.posting = 0
        self.window = MIN_WINDOW
        self.due_ms: int | None = None  # of the first delivery that is not held
        self.failed = False  # its last post failed
        self.awaiting_read = False  # it is queued in the ReadScheduler
        self.reading = False
        self.changed = False  # its endpoint has changed since the read began

    def drop_ready(self) -> None:
        self.held.difference_update(delivery.id for _, delivery, _ in self.ready)
        self.ready.clear()


class Sockets:
    """Counts the process's posts in flight. Half of the limit is reserved for endpoints that have none."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0

    def has_room_for(self, lane: Lane) -> bool:
        return self.used < (self.limit // 2 if lane.posting else self.limit)


class ReadScheduler:
    """The lanes that need more deliveries read, in one queue for each state."""

    def __init__(self) -> None:
        self._queues: dict[LaneState, deque[Lane]] = {state: deque() for state in READS_PER_ROUND}
        self._answering: OrderedDict[str, None] = OrderedDict()

    def join(self, lane: Lane) -> None:
        lane.awaiting_read = True
        self._queues[self._state_of(lane)].append(lane)

    def has_unproven(self) -> bool:
        return bool(self._queues["new"] or self._queues["silent"])

    def take(self, only_answering: bool) -> dict[str, int]:
        """Starts a round. Returns how many deliveries to read for each lane in it."""
        wanted = {}
        for state, queue in self._queues.items():
            left = 0 if only_answering and state != "answering" else READS_PER_ROUND[state]
            share = max(left // (len(queue) or 1), 2 * MIN_WINDOW)
            while queue and left > 0:
                lane = queue.popleft()
                room = lane.window * WINDOWS_AHEAD if state == "answering" else lane.window - lane.posting
                wanted[lane.id] = max(min(room, share), 1)
                left -= wanted[lane.id]
        return wanted

    def record_result(self, lane: Lane, failed: bool) -> None:
        """Adjusts the lane's window and its state after a post."""
        lane.failed = failed
        lane.window = max(lane.window // 2, MIN_WINDOW) if failed else min(lane.window + 1, MAX_WINDOW)
        self._answering.pop(lane.id, None)
        if not failed:
            self._answering[lane.id] = None
            if len(self._answering) > REMEMBERED_ENDPOINTS:
                self._answering.popitem(last=False)

    def _state_of(self, lane: Lane) -> LaneState:
        if lane.id in self._answering:
            return "answering"
        return "silent" if lane.failed or lane.posting else "new"
