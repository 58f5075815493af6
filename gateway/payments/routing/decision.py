"""The routing decision: a pure function of a policy and the inputs that the attempt stores, in integers only.

Stored attempts name the evaluator that decided them. To decide differently, add an evaluator and leave the old.
"""

from collections.abc import Callable, Mapping

from msgspec import Struct

from gateway.events.objects import Basis, Candidate, Operation, Routing, Standing
from gateway.payments.routing.policy import Cost, HealthLimits, Policy, Rule, When

DRAW_BITS = 16  # a share is exact to one part in 65,536

_BARRED = Standing.BARRED
_USABLE = frozenset({Standing.OK, Standing.PROBE})
# An enum's member is slow to look up, and this is the buyer's path.
_BY_WEIGHT, _BY_FALLBACK, _NONE = Basis.WEIGHT, Basis.FALLBACK, Basis.NONE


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
    provider: str  # with the basis NONE, the one that the attempt is not sent to
    rule: int
    basis: Basis
    has_reserve: bool  # another provider could have taken it


def stored_inputs(merchant: str, attempt: Operation, routing: Routing) -> Inputs:
    card = attempt.card
    brand, bin_ = (card.brand, card.bin) if card else ("", "")
    facts = merchant, routing.method, attempt.amount, attempt.currency, brand, bin_
    return Inputs(*facts, routing.candidates, routing.preferred, routing.draw)


def cost_of(cost: Cost, amount: int, currency: str) -> int:
    """In ten-thousandths of a minor unit."""
    return amount * cost.bps + cost.fixed.get(currency, 0) * 10_000


def decide(policy: Policy, inputs: Inputs) -> Choice | None:
    """By the first matching rule that names a provider which may take the payment. None if there is no such rule."""
    allowed = {each.provider: each for each in inputs.candidates if each.standing is not _BARRED}
    all_drained = None
    for number, rule in enumerate(policy.rules):
        if rule.when is None or _matches(rule.when, policy, inputs):
            named = []
            for name, weight in rule.providers.items():
                if weight and name in allowed:
                    named.append(allowed[name])
            for name in rule.fallback:
                if name in allowed:
                    named.append(allowed[name])
            if named:
                choice = _choose(policy, number, rule, named, inputs)
                if choice.basis is not _NONE or any(each.standing is not Standing.DRAINED for each in named):
                    return choice
                all_drained = all_drained or choice  # a drain is a weight of 0, so a later rule may take it
    return all_drained


EVALUATOR = 1
EVALUATORS: Mapping[int, Callable[[Policy, Inputs], Choice | None]] = {EVALUATOR: decide}


def _matches(when: When, policy: Policy, inputs: Inputs) -> bool:
    band = when.amount
    return (
        (when.method is None or inputs.method in when.method)
        and (when.currency is None or inputs.currency in when.currency)
        and (band is None or (band.min <= inputs.amount and (band.max is None or inputs.amount <= band.max)))
        and (when.brand is None or inputs.brand in when.brand)
        and (when.merchant is None or inputs.merchant in when.merchant)
        and (when.bin is None or _starts_with_any(inputs.bin, when.bin))
        and (when.issuer is None or _is_issued_by(inputs.bin, when.issuer, policy))
    )


def _is_issued_by(bin_: str, issuers: frozenset[str], policy: Policy) -> bool:
    return any(_starts_with_any(bin_, policy.issuers[name]) for name in issuers)


def _starts_with_any(bin_: str, prefixes: frozenset[str]) -> bool:
    return not prefixes.isdisjoint((bin_[:1], bin_[:2], bin_[:3], bin_[:4], bin_[:5], bin_))


def _choose(policy: Policy, number: int, rule: Rule, named: list[Candidate], inputs: Inputs) -> Choice:
    usable = [each for each in named if each.standing in _USABLE]
    if not usable:
        return Choice(named[0].provider, number, Basis.NONE, False)
    has_reserve = len(usable) > 1
    limits = policy.health
    if limits.min_approval_bps or limits.max_latency_ms:
        # A provider that is doing badly is still better than none.
        usable = [each for each in usable if _is_within(limits, each)] or usable
    if inputs.preferred and rule.merchant_preference:
        for name in inputs.preferred:
            if any(each.provider == name for each in usable):
                return Choice(name, number, Basis.PREFERENCE, has_reserve)
    weights = rule.providers
    if usable[0].provider not in weights:
        return Choice(usable[0].provider, number, _BY_FALLBACK, has_reserve)
    if len(usable) == 1 or usable[1].provider not in weights:
        return Choice(usable[0].provider, number, _BY_WEIGHT, has_reserve)
    pool, basis = [each for each in usable if each.provider in weights], _BY_WEIGHT
    if rule.choose == "cost":
        pool, basis = _cheapest_of_the_best(policy, pool, inputs)
    return Choice(_drawn(pool, weights, inputs.draw), number, basis, has_reserve)


def _is_within(limits: HealthLimits, candidate: Candidate) -> bool:
    approval, latency = candidate.approval_bps, candidate.latency_ms
    return (approval is None or approval >= limits.min_approval_bps) and (
        latency is None or limits.max_latency_ms is None or latency <= limits.max_latency_ms
    )


def _cheapest_of_the_best(policy: Policy, pool: list[Candidate], inputs: Inputs) -> tuple[list[Candidate], Basis]:
    """Cost counts only among rates that are known to be close. Until then the weights do, which measures them."""
    floor = max(each.approval_bps or 0 for each in pool) - policy.health.close_approval_bps
    close = [each for each in pool if each.approval_bps is None or each.approval_bps >= floor]
    if len(close) == 1:
        return close, Basis.APPROVAL
    if any(each.approval_bps is None for each in close):
        return close, _BY_WEIGHT
    costs = [cost_of(policy.costs[each.provider], inputs.amount, inputs.currency) for each in close]
    least = min(costs)
    return [each for each, cost in zip(close, costs, strict=True) if cost == least], Basis.COST


def _drawn(pool: list[Candidate], weights: dict[str, int], draw: int) -> str:
    total = 0
    for each in pool:
        total += weights[each.provider]
    point = draw * total >> DRAW_BITS
    for each in pool:
        point -= weights[each.provider]
        if point < 0:
            break
    return each.provider
