"""The routing decision: a pure function of a policy and the inputs that the attempt stores, in integers only.

Stored attempts name the evaluator that decided them. To decide differently, add an evaluator and leave the old.
"""

from bisect import bisect_right
from collections.abc import Callable, Mapping
from itertools import accumulate, compress

from msgspec import Struct

from gateway.events.objects import Availability, Candidate, Operation, Routing, RoutingBasis
from gateway.payments.routing.policy import Cost, HealthLimits, RoutingPolicy, Rule, When

DRAW_BITS = 16  # a share is exact to one part in 65,536

_USABLE = frozenset({Availability.OK, Availability.PROBE})


class Inputs(Struct, frozen=True, gc=False):
    merchant: str
    method: str
    amount: int
    currency: str
    brand: str
    bin: str
    candidates: tuple[Candidate, ...]
    preferred: tuple[str, ...]
    draw: int


class Choice(Struct, frozen=True, gc=False):
    provider: str  # with the basis NONE, it is recorded on the attempt but never called
    rule: int
    basis: RoutingBasis
    has_reserve: bool  # another provider could have taken it


class Shortlist(Struct, frozen=True, gc=False):
    """The providers that one rule can choose. A payment's cost, and then its random draw, pick among them."""

    choices: tuple[Choice, ...]
    weights: tuple[int, ...] = ()
    costs: tuple[Cost, ...] = ()  # only when choosing by cost
    all_drained: bool = False


class RoutingPlan:
    """The part of a decision that many payments share. A rule's shortlist is computed on its first use."""

    def __init__(
        self,
        policy: RoutingPolicy,
        method: str,
        currency: str,
        candidates: tuple[Candidate, ...],
        preferred: tuple[str, ...],
    ) -> None:
        self.candidates = candidates
        self._policy = policy
        self._currency = currency
        self._preferred = preferred
        self._rules = [
            (number, rule.when if rule.when and _depends_on_payment(rule.when) else None)
            for number, rule in enumerate(policy.rules)
            if rule.when is None or _covers(rule.when, method, currency)
        ]
        self._shortlists: dict[int, Shortlist | None] = {}

    def choose(self, merchant: str, amount: int, brand: str, bin_: str, draw: int) -> Choice | None:
        all_drained = None
        for number, when in self._rules:
            if when is not None and not _matches(when, self._policy, merchant, amount, brand, bin_):
                continue
            if number not in self._shortlists:
                self._shortlists[number] = _shortlist(self._policy, number, self.candidates, self._preferred)
            if (shortlist := self._shortlists[number]) is None:
                continue
            if shortlist.weights:
                return _pick(shortlist, amount, self._currency, draw)
            if not shortlist.all_drained:
                return shortlist.choices[0]
            all_drained = all_drained or shortlist.choices[0]  # a drain is a weight of 0, so a later rule may take it
        return all_drained


def stored_inputs(merchant: str, attempt: Operation, routing: Routing) -> Inputs:
    card = attempt.card
    brand, bin_ = (card.brand, card.bin) if card else ("", "")
    facts = merchant, routing.method, attempt.amount, attempt.currency, brand, bin_
    return Inputs(*facts, routing.candidates, routing.preferred, routing.draw)


def cost_of(cost: Cost, amount: int, currency: str) -> int:
    """In ten-thousandths of a minor unit."""
    return amount * cost.bps + cost.fixed.get(currency, 0) * 10_000


def decide(policy: RoutingPolicy, inputs: Inputs) -> Choice | None:
    """By the first matching rule that names a provider which may take the payment. None if there is no such rule."""
    plan = RoutingPlan(policy, inputs.method, inputs.currency, inputs.candidates, inputs.preferred)
    return plan.choose(inputs.merchant, inputs.amount, inputs.brand, inputs.bin, inputs.draw)


EVALUATOR = 1
EVALUATORS: Mapping[int, Callable[[RoutingPolicy, Inputs], Choice | None]] = {EVALUATOR: decide}


def _covers(when: When, method: str, currency: str) -> bool:
    return (when.method is None or method in when.method) and (when.currency is None or currency in when.currency)


def _depends_on_payment(when: When) -> bool:
    return any(each is not None for each in (when.amount, when.brand, when.merchant, when.bin, when.issuer))


def _matches(when: When, policy: RoutingPolicy, merchant: str, amount: int, brand: str, bin_: str) -> bool:
    band = when.amount
    return (
        (band is None or (band.min <= amount and (band.max is None or amount <= band.max)))
        and (when.brand is None or brand in when.brand)
        and (when.merchant is None or merchant in when.merchant)
        and (when.bin is None or _starts_with_any(bin_, when.bin))
        and (when.issuer is None or _is_issued_by(bin_, when.issuer, policy))
    )


def _is_issued_by(bin_: str, issuers: frozenset[str], policy: RoutingPolicy) -> bool:
    return any(_starts_with_any(bin_, policy.issuers[name]) for name in issuers)


def _starts_with_any(bin_: str, prefixes: frozenset[str]) -> bool:
    return not prefixes.isdisjoint((bin_[:1], bin_[:2], bin_[:3], bin_[:4], bin_[:5], bin_))


def _shortlist(
    policy: RoutingPolicy, number: int, candidates: tuple[Candidate, ...], preferred: tuple[str, ...]
) -> Shortlist | None:
    """None if the rule names no provider that may take the payment."""
    rule = policy.rules[number]
    allowed = {each.provider: each for each in candidates if each.standing is not Availability.BARRED}
    weighted = [name for name, weight in rule.providers.items() if weight]
    named = [allowed[name] for name in (*weighted, *rule.fallback) if name in allowed]
    if not named:
        return None
    usable = [each for each in named if each.standing in _USABLE]
    if not usable:
        all_drained = all(each.standing is Availability.DRAINED for each in named)
        return Shortlist((Choice(named[0].provider, number, RoutingBasis.NONE, False),), all_drained=all_drained)
    names, basis = _finalists(policy, rule, usable, preferred)
    choices = tuple([Choice(name, number, basis, len(usable) > 1) for name in names])
    if len(choices) == 1:
        return Shortlist(choices)
    costs = tuple(policy.costs[name] for name in names) if basis is RoutingBasis.COST else ()
    return Shortlist(choices, tuple([rule.providers[name] for name in names]), costs)


def _finalists(
    policy: RoutingPolicy, rule: Rule, usable: list[Candidate], preferred: tuple[str, ...]
) -> tuple[list[str], RoutingBasis]:
    limits = policy.health
    if limits.min_approval_bps or limits.max_latency_ms:
        # A provider that is doing badly is still better than none.
        usable = [each for each in usable if _is_within(limits, each)] or usable
    if rule.merchant_preference:
        for name in preferred:
            if any(each.provider == name for each in usable):
                return [name], RoutingBasis.PREFERENCE
    weights = rule.providers
    if usable[0].provider not in weights:
        return [usable[0].provider], RoutingBasis.FALLBACK
    if len(usable) == 1 or usable[1].provider not in weights:
        return [usable[0].provider], RoutingBasis.WEIGHT
    pool, basis = [each for each in usable if each.provider in weights], RoutingBasis.WEIGHT
    if rule.choose == "cost":
        pool, basis = _best_approved(limits, pool)
    return [each.provider for each in pool], basis


def _is_within(limits: HealthLimits, candidate: Candidate) -> bool:
    approval, latency = candidate.approval_bps, candidate.latency_ms
    return (approval is None or approval >= limits.min_approval_bps) and (
        latency is None or limits.max_latency_ms is None or latency <= limits.max_latency_ms
    )


def _best_approved(limits: HealthLimits, pool: list[Candidate]) -> tuple[list[Candidate], RoutingBasis]:
    """Cost decides only between approval rates known to be close. Until they are measured, the weights decide."""
    floor = max(each.approval_bps or 0 for each in pool) - limits.close_approval_bps
    close = [each for each in pool if each.approval_bps is None or each.approval_bps >= floor]
    if len(close) == 1:
        return close, RoutingBasis.APPROVAL
    return close, RoutingBasis.WEIGHT if any(each.approval_bps is None for each in close) else RoutingBasis.COST


def _pick(shortlist: Shortlist, amount: int, currency: str, draw: int) -> Choice:
    choices, weights = shortlist.choices, shortlist.weights
    if shortlist.costs:
        costs = [cost_of(cost, amount, currency) for cost in shortlist.costs]
        least = min(costs)
        cheapest = [cost == least for cost in costs]
        choices, weights = tuple(compress(choices, cheapest)), tuple(compress(weights, cheapest))
    ends = list(accumulate(weights))
    return choices[bisect_right(ends, draw * ends[-1] >> DRAW_BITS, 0, len(ends) - 1)]
