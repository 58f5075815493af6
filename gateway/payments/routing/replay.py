"""Replays stored routing decisions: under their own policies to verify them, or under another to simulate it."""

from collections import Counter
from collections.abc import AsyncIterator, Sequence

import msgspec
from msgspec import Struct

from gateway.core.errors import Refusal
from gateway.core.ids import first_id_at
from gateway.events.objects import Availability, Operation, RoutingBasis
from gateway.events.records import Payment
from gateway.payments.routing import registry
from gateway.payments.routing.decision import EVALUATORS, Choice, cost_of, decide, stored_inputs
from gateway.payments.routing.policy import PolicyVersion, RoutingPolicy
from gateway.payments.rules.intents import NO_CURRENCY
from gateway.payments.store.current import CURRENT, decode_current
from gateway.storage.database import Database

PAGE_ATTEMPTS = 2_000
MAX_CACHED_POLICIES = 64  # attempts come in the order of time, so few are in use at once
NOBODY = "(none)"

_ATTEMPT_PREFIXES = ("ch_", "setatt_")
_PAGE = f"""
SELECT id, merchant, owner, record, earlier
FROM (SELECT id, merchant, intent AS owner FROM operations WHERE id > $1 AND id < $2 ORDER BY id LIMIT $3) AS page
LEFT JOIN {CURRENT} ON true ORDER BY id
"""


class PastAttempt(Struct, frozen=True, gc=False):
    id: str
    merchant: str
    intent: str
    attempt: Operation | None  # None if its record cannot be read


class RoutingDifference(Struct, frozen=True):
    attempt: str
    intent: str
    problem: str


class Flow(Struct, frozen=True, order=True):
    """Attempts in one currency that went to one provider, and would go to another or the same."""

    currency: str
    went_to: str
    would_go_to: str
    attempts: int
    amount: int


class Simulation(Struct, frozen=True):
    policy: str
    attempts: int
    moved: int
    unrouted: int
    rules: dict[str, int]
    flows: list[Flow]
    cost_before: dict[str, int]  # in minor units by currency, at the candidate's prices, where it prices both ends
    cost_after: dict[str, int]


def _attempt_in(record: bytes, earlier: Sequence[bytes] | None, attempt_id: str) -> Operation | None:
    try:
        payment = decode_current(record, earlier)
        return payment.operation(attempt_id) if isinstance(payment, Payment) else None
    except (msgspec.DecodeError, KeyError):
        return None


async def past_attempts(shards: Sequence[Database], since_ms: int = 0) -> AsyncIterator[PastAttempt]:
    for shard in shards:
        for prefix in _ATTEMPT_PREFIXES:
            after = first_id_at(prefix, max(since_ms, 0) // 1_000)
            while rows := await shard.fetch(_PAGE, after, f"{prefix}~", PAGE_ATTEMPTS):
                for attempt_id, merchant, intent, record, earlier in rows:
                    yield PastAttempt(attempt_id, merchant, intent, record and _attempt_in(record, earlier, attempt_id))
                after = attempt_id


class Replayer:
    def __init__(self, control: Database) -> None:
        self._control = control
        self._versions: dict[str, PolicyVersion | None] = {}

    async def version(self, policy_id: str) -> PolicyVersion | None:
        if policy_id not in self._versions:
            if len(self._versions) >= MAX_CACHED_POLICIES:
                self._versions.clear()
            async with self._control.connection() as connection:
                try:
                    self._versions[policy_id] = await registry.find(connection, policy_id)
                except Refusal:
                    self._versions[policy_id] = None
        return self._versions[policy_id]

    async def problem(self, merchant: str, attempt: Operation) -> str | None:
        """None if the stored decision is reproduced."""
        routing = attempt.routing
        if routing is None:
            return None if attempt.recovered else "it has no routing decision"
        version = await self.version(routing.policy)
        if version is None or version.id != routing.policy:
            return f"its policy {routing.policy} is {'altered' if version else 'missing'}"
        if routing.evaluator not in EVALUATORS:
            return f"it was decided by evaluator {routing.evaluator}, which this version does not have"
        choice = EVALUATORS[routing.evaluator](version.policy, stored_inputs(merchant, attempt, routing))
        stored = _describe(attempt.provider, routing.rule, routing.basis)
        replayed = _describe(choice.provider, choice.rule, choice.basis) if choice else "no rule"
        return None if stored == replayed else f"it has {stored}, but its inputs give {replayed}"

    async def replay(self, shards: Sequence[Database], since_ms: int = 0) -> AsyncIterator[RoutingDifference | None]:
        """One item for each attempt: None if it was reproduced."""
        async for past in past_attempts(shards, since_ms):
            problem = await self.problem(past.merchant, past.attempt) if past.attempt else "it cannot be read"
            yield RoutingDifference(past.id, past.intent, problem) if problem else None


async def simulate(version: PolicyVersion, shards: Sequence[Database], since_ms: int = 0) -> Simulation:
    """Uses each attempt's stored health figures, drains and draw. It skips failovers, which might not recur."""
    policy = version.policy
    counts: Counter[tuple[str, str, str]] = Counter()
    amounts: Counter[tuple[str, str, str]] = Counter()
    rules = dict.fromkeys((rule.name for rule in policy.rules), 0)
    async for past in past_attempts(shards, since_ms):
        if (attempt := past.attempt) is None or (routing := attempt.routing) is None:
            continue
        if any(each.standing is Availability.TRIED for each in routing.candidates):
            continue
        choice = decide(policy, stored_inputs(past.merchant, attempt, routing))
        if choice is not None:
            rules[policy.rules[choice.rule].name] += 1
        key = attempt.currency, NOBODY if routing.basis is RoutingBasis.NONE else attempt.provider, _destination(choice)
        counts[key] += 1
        amounts[key] += attempt.amount
    flows = sorted(Flow(*key, count, amounts[key]) for key, count in counts.items())
    moved = sum(flow.attempts for flow in flows if flow.went_to != flow.would_go_to)
    unrouted = sum(flow.attempts for flow in flows if flow.would_go_to == NOBODY)
    return Simulation(version.id, counts.total(), moved, unrouted, rules, flows, *_costs(policy, flows))


def _destination(choice: Choice | None) -> str:
    return NOBODY if choice is None or choice.basis is RoutingBasis.NONE else choice.provider


def _costs(policy: RoutingPolicy, flows: list[Flow]) -> tuple[dict[str, int], dict[str, int]]:
    before: Counter[str] = Counter()
    after: Counter[str] = Counter()
    for flow in flows:
        if flow.currency != NO_CURRENCY and flow.went_to in policy.costs and flow.would_go_to in policy.costs:
            for sums, provider in ((before, flow.went_to), (after, flow.would_go_to)):
                cost = policy.costs[provider]
                sums[flow.currency] += flow.amount * cost.bps + flow.attempts * cost_of(cost, 0, flow.currency)
    return {key: sum_ // 10_000 for key, sum_ in before.items()}, {key: sum_ // 10_000 for key, sum_ in after.items()}


def _describe(provider: str, rule: int, basis: RoutingBasis) -> str:
    return f"{provider} by rule {rule + 1} ({basis})"
