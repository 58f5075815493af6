"""The decision table, which gives each admitted state exactly one allocation under a rule version."""

import functools
from collections.abc import Iterable, Sequence
from typing import Literal, get_args

from msgspec import Struct, field

from gateway.collections.segmentation.model.schema import State
from hotpath import PriorityKey

Segment = Literal["HOLD", "EXCEPTION", "NOT_PURSUABLE", "UP_TO_DATE", "EARLY", "LATE"]
Queue = Literal["EarlyQueue", "LateQueue", "ExceptionQueue", "HoldQueue"]

SEGMENTS: tuple[Segment, ...] = get_args(Segment)
QUEUES: tuple[Queue, ...] = get_args(Queue)
COMMERCIAL_QUEUES: tuple[Queue, ...] = ("EarlyQueue", "LateQueue")
PROTECTED = frozenset({"Complaint", "Fraud", "Dispute"})
COMMERCIAL = frozenset({"Active"})

_NO_END = 2**63 - 1


class Allocation(Struct, frozen=True, rename="camel", gc=False):
    """An account's segment, and its queue and priority if it has them."""

    segment: Segment
    eligible: bool
    queue: Queue | None
    priority_key: PriorityKey | None

    @property
    def ranks(self) -> tuple[int, int]:
        """The key's first two parts. With no key they are 0, which leaves the order to the account's id."""
        key = self.priority_key
        return (0, 0) if key is None else (-key.pursuable_minor, -key.months_in_arrears)


HOLD = Allocation("HOLD", False, "HoldQueue", None)  # the model's own, so that no rule version can change it


class RuleVersion(Struct, frozen=True, rename="camel"):
    version: str
    late_months: int = field(name="L")
    accepted_schema_versions: tuple[str, ...]


RULES_1_0 = RuleVersion("1.0", 3, ("2.0",))


class RuleRow(Struct, frozen=True):
    name: str
    statuses: frozenset[str]
    pursuable_minor: range
    months_in_arrears: range
    segment: Segment
    queue: Queue | None
    eligible: bool


@functools.lru_cache
def table(late_months: int) -> tuple[RuleRow, ...]:
    """Precedence is in the conditions, so the order of the rows means nothing."""
    anything, zero, positive = range(_NO_END), range(1), range(1, _NO_END)
    return (
        RuleRow("D1", PROTECTED, anything, anything, "EXCEPTION", "ExceptionQueue", False),
        RuleRow("D2", COMMERCIAL, zero, anything, "NOT_PURSUABLE", None, False),
        RuleRow("D3", COMMERCIAL, positive, zero, "UP_TO_DATE", None, False),
        RuleRow("D4", COMMERCIAL, positive, range(1, late_months), "EARLY", "EarlyQueue", True),
        RuleRow("D5", COMMERCIAL, positive, range(late_months, _NO_END), "LATE", "LateQueue", True),
    )


def matching(rows: Sequence[RuleRow], state: State) -> list[RuleRow]:
    status, minor, months = state.status, state.pursuable_minor, state.months_in_arrears
    return [
        row
        for row in rows
        if status in row.statuses and months in row.months_in_arrears and minor in row.pursuable_minor
    ]


def evaluate(rows: Sequence[RuleRow], account_id: str, state: State) -> tuple[str, Allocation]:
    """The one row that matches, and the allocation that it gives."""
    [row] = matching(rows, state)
    key = PriorityKey(state.pursuable_minor, state.months_in_arrears, account_id) if row.eligible else None
    return row.name, Allocation(row.segment, row.eligible, row.queue, key)


def positions(population: Iterable[Allocation], queue: Queue) -> dict[str, int]:
    """Each account's position in the queue, from 1, in order of priority key. An account with no key has none."""
    keys = sorted(each.priority_key for each in population if each.queue == queue and each.priority_key is not None)
    return {key.account_id: position for position, key in enumerate(keys, 1)}
