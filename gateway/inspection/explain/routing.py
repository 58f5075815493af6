"""The section of `explain` that says why each attempt went where it did."""

from gateway.events.objects import Availability, Candidate, Operation, Routing, RoutingBasis
from gateway.inspection.explain.context import PaymentContext, ReportSection
from gateway.payments.routing.decision import DRAW_BITS
from gateway.payments.routing.policy import Rule
from gateway.payments.routing.replay import Replayer

_BASES = {
    RoutingBasis.WEIGHT: "by weight",
    RoutingBasis.FALLBACK: "as the first fallback that could take it",
    RoutingBasis.PREFERENCE: "as the merchant prefers it",
    RoutingBasis.APPROVAL: "as no other's approval rate was close to its own",
    RoutingBasis.COST: "as the cheapest of those whose approval rates were close",
    RoutingBasis.NONE: "but was not sent, as no provider was available",
}
_AVAILABILITY = {
    Availability.OK: "available",
    Availability.PROBE: "breaker half open",
    Availability.OPEN: "breaker open",
    Availability.DRAINED: "drained",
    Availability.BARRED: "barred by the merchant's constraints",
    Availability.TRIED: "had just declined through its own fault",
}


async def routing_section(context: PaymentContext) -> ReportSection:
    replayer = Replayer(context.stores.control)
    data, lines = [], []
    for attempt in context.payment.operations:
        if (routing := attempt.routing) is None:
            continue
        version = await replayer.version(routing.policy)
        rule = version.policy.rules[routing.rule] if version and routing.rule < len(version.policy.rules) else None
        problem = await replayer.problem(context.payment.intent.merchant, attempt)
        data.append(_data(attempt, routing, rule) | {"reproduced": problem is None})
        lines += [
            f"{attempt.id}  went to {attempt.provider} {_BASES[routing.basis]}",
            f"    policy {routing.policy}, rule {routing.rule + 1}" + (f" ({rule.name})" if rule else ""),
            *(f"    {_candidate_line(each, rule, routing)}" for each in routing.candidates),
            f"    draw {routing.draw} of {1 << DRAW_BITS}; "
            + (f"NOT REPRODUCED: {problem}" if problem else "reproduced"),
        ]
    return ReportSection(data, lines)


def _data(attempt: Operation, routing: Routing, rule: Rule | None) -> dict[str, object]:
    return {
        "attempt": attempt.id,
        "provider": attempt.provider,
        **{name: getattr(routing, name) for name in ("policy", "evaluator", "basis", "method", "draw", "preferred")},
        "rule": rule,
        "candidates": [{name: getattr(each, name) for name in each.__struct_fields__} for each in routing.candidates],
    }


def _candidate_line(candidate: Candidate, rule: Rule | None, routing: Routing) -> str:
    name, bps = candidate.provider, candidate.approval_bps
    remarks = [_AVAILABILITY[candidate.standing]]
    if rule and name in rule.providers:
        remarks.append(f"weight {rule.providers[name]}")
    elif rule:
        remarks.append("fallback" if name in rule.fallback else "not in the rule")
    if name in routing.preferred:
        remarks.append("preferred")
    if bps is not None:
        remarks.append(f"approving {bps // 100}.{bps % 100:02}%")
    if candidate.latency_ms is not None:
        remarks.append(f"taking {candidate.latency_ms} ms")
    return f"{name}: {', '.join(remarks)}"
