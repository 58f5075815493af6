"""Evaluator 1 as a model that works out everything afresh for each payment. Stored attempts hold us to it."""

from gateway.events.objects import Availability, RoutingBasis
from gateway.payments.routing.decision import Choice


def decide(policy, inputs):
    allowed = {each.provider: each for each in inputs.candidates if each.standing is not Availability.BARRED}
    drained = []
    for number, rule in enumerate(policy.rules):
        names = [name for name, weight in rule.providers.items() if weight] + list(rule.fallback)
        named = [allowed[name] for name in names if name in allowed]
        if not named or (rule.when and not matches(rule.when, policy, inputs)):
            continue
        if usable := [each for each in named if each.standing in (Availability.OK, Availability.PROBE)]:
            provider, basis = choose(policy, rule, usable, inputs)
            return Choice(provider, number, basis, len(usable) > 1)
        nobody = Choice(named[0].provider, number, RoutingBasis.NONE, False)
        if {each.standing for each in named} != {Availability.DRAINED}:
            return nobody
        drained.append(nobody)
    return drained[0] if drained else None


def matches(when, policy, inputs):
    exact = ("method", "currency", "brand", "merchant")
    band = when.amount
    return all(
        [
            *(getattr(when, name) is None or getattr(inputs, name) in getattr(when, name) for name in exact),
            band is None or band.min <= inputs.amount <= (inputs.amount if band.max is None else band.max),
            when.bin is None or inputs.bin.startswith(tuple(when.bin)),
            when.issuer is None or any(inputs.bin.startswith(tuple(policy.issuers[name])) for name in when.issuer),
        ]
    )


def choose(policy, rule, usable, inputs):
    limits, weights = policy.health, rule.providers
    well = [
        each
        for each in usable
        if (each.approval_bps is None or each.approval_bps >= limits.min_approval_bps)
        and (None in (each.latency_ms, limits.max_latency_ms) or each.latency_ms <= limits.max_latency_ms)
    ]
    rates = {each.provider: each.approval_bps for each in well or usable}
    if rule.merchant_preference and (wanted := [name for name in inputs.preferred if name in rates]):
        return wanted[0], RoutingBasis.PREFERENCE
    pool, basis = [name for name in rates if name in weights], RoutingBasis.WEIGHT
    if not pool:
        return next(iter(rates)), RoutingBasis.FALLBACK
    if rule.choose == "cost" and len(pool) > 1:
        floor = max(rates[name] or 0 for name in pool) - limits.close_approval_bps
        pool = [name for name in pool if rates[name] is None or rates[name] >= floor]
        if len(pool) == 1:
            basis = RoutingBasis.APPROVAL
        elif all(rates[name] is not None for name in pool):
            prices = {name: price(policy.costs[name], inputs) for name in pool}
            pool, basis = [name for name in pool if prices[name] == min(prices.values())], RoutingBasis.COST
    tickets = [name for name in pool for _ in range(weights[name])]
    return tickets[inputs.draw * len(tickets) // 65_536], basis


def price(cost, inputs):
    return inputs.amount * cost.bps + 10_000 * cost.fixed.get(inputs.currency, 0)
