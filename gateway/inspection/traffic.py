"""Attempts, approvals and latency per provider over time, read from the shards' logs only when somebody looks.

A window with more records than the budget is sampled evenly by position, and each record read stands for those
around it. So the cost is the same at any volume, and nothing is counted or indexed on the buyer's path.
"""

import random
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial

from msgspec import Struct

from adapters.vocabulary import Step
from gateway.core.ids import created_ms
from gateway.events.log import LogEntry, decode_entry
from gateway.events.objects import State
from gateway.events.records import PaymentRecord, Signal, Source
from gateway.storage.database import Database

BUDGET_RECORDS = 12_000  # over all shards: about 4,000 attempts, which puts a rate within a point or two
CHUNK_RECORDS = 1_000  # read at once, so that other requests can run in between

_FIRST_RECORD_FROM = "SELECT position, record, object_id FROM records WHERE position >= $1 ORDER BY position LIMIT 1"
_RECORDS_AT = "SELECT position, record, object_id FROM records WHERE position = ANY($1::bigint[])"
_STARTED = frozenset({Signal.CONFIRMED, Signal.FAILED_OVER})
_APPROVED = frozenset({Signal.PAID, Signal.AUTHORIZED, Signal.AUTHORIZED_DURING_VOID})
_DECLINED = frozenset({Signal.DECLINED, Signal.FAILED_OVER, Signal.UNPAID})
_ANSWERED = _APPROVED | _DECLINED | {Signal.ACCEPTED, Signal.ACTION_REQUIRED, Signal.UNKNOWN}


class TimeBuckets(Struct, frozen=True):
    """Consecutive intervals of equal length, called steps."""

    start_ms: int
    step_ms: int
    steps: int

    @classmethod
    def ending(cls, now_ms: int, step_ms: int, steps: int) -> "TimeBuckets":
        return cls((now_ms // step_ms + 1 - steps) * step_ms, step_ms, steps)

    def step_of(self, at_ms: int) -> int | None:
        step = (at_ms - self.start_ms) // self.step_ms
        return step if 0 <= step < self.steps else None


class AttemptCounts(Struct):
    attempts: int = 0
    approved: int = 0
    declined: int = 0
    unknown: int = 0
    latencies_ms: list[int] = []

    @property
    def approval_percent(self) -> float | None:
        return 100 * self.approved / decided if (decided := self.approved + self.declined) else None

    def latency_ms(self, percent: int) -> int | None:
        return percentile(self.latencies_ms, percent)


class Traffic(Struct, frozen=True):
    span: TimeBuckets
    one_in: int  # 1 if every record was read
    steps: dict[str, list[AttemptCounts]]  # by provider
    totals: dict[str, AttemptCounts]


def percentile(values: Sequence[int], percent: int) -> int | None:
    """By nearest rank."""
    return sorted(values)[-(-len(values) * percent // 100) - 1] if values else None


async def first_since(since_ms: int, last: int, time_at: Callable[[int], Awaitable[int]]) -> int:
    """Binary search for the first number from 1 to `last` whose time is at or after `since_ms`."""
    low, high = 1, last + 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if await time_at(middle) >= since_ms else (middle + 1, high)
    return low


def sample(numbers: range, one_in: int) -> list[int]:
    """One at random from each run of `one_in`, since a fixed stride could fall in step with the batches."""
    generator = random.Random(numbers.start)
    return [start + generator.randrange(one_in) for start in numbers[::one_in]]


async def record_time(log: Database, position: int) -> int:
    """The time of the first record at or after a position. 0 if there is none, or it cannot be read."""
    entries = [decode_entry(*row) for row in await log.fetch(_FIRST_RECORD_FROM, position)]
    return entries[0].record.at_ms if entries and isinstance(entries[0], LogEntry) else 0


async def read_traffic(shards: Sequence[Database], span: TimeBuckets, budget: int = BUDGET_RECORDS) -> Traffic:
    positions = []
    for shard in shards:
        last = await shard.value("SELECT coalesce(max(position), 0) FROM log")
        positions.append(range(await first_since(span.start_ms, last, partial(record_time, shard)), last + 1))
    one_in = max(1, -(-sum(map(len, positions)) // budget))
    found = Traffic(
        span, one_in, defaultdict(lambda: [AttemptCounts() for _ in range(span.steps)]), defaultdict(AttemptCounts)
    )
    for shard, shard_positions in zip(shards, positions, strict=True):
        chosen = sample(shard_positions, one_in)
        for start in range(0, len(chosen), CHUNK_RECORDS):
            entries = (
                decode_entry(*row) for row in await shard.fetch(_RECORDS_AT, chosen[start : start + CHUNK_RECORDS])
            )
            _count(
                found, (e.record for e in entries if isinstance(e, LogEntry) and isinstance(e.record, PaymentRecord))
            )
    return Traffic(span, one_in, dict(sorted(found.steps.items())), dict(sorted(found.totals.items())))


def _count(found: Traffic, records: Iterable[PaymentRecord]) -> None:
    for record in records:
        if (step := found.span.step_of(record.at_ms)) is None:
            continue
        signals, weight = set(record.signals), found.one_in
        for attempt in record.operations:
            if attempt.kind is not Step.AUTHORIZE:
                continue
            state, is_reply = attempt.state, record.source is Source.RESPONSE
            for counts in (found.steps[attempt.provider][step], found.totals[attempt.provider]):
                counts.attempts += weight * bool(signals & _STARTED and attempt.id == record.intent.attempt)
                counts.approved += weight * bool(signals & _APPROVED and state is State.SUCCEEDED)
                counts.declined += weight * bool(signals & _DECLINED and state is State.FAILED)
                counts.unknown += weight * (Signal.UNKNOWN in signals and state is State.UNKNOWN)
                if is_reply and signals & _ANSWERED and state is not State.SENDING:
                    counts.latencies_ms.append(max(0, record.at_ms - created_ms(attempt.id)))
