"""Work that is shared between payments never changes a decision, and never outlives what it was worked out from."""

import random

import pytest

from adapters.link import CardFacts
from adapters.vocabulary import Outcome, Result
from gateway.events.objects import Availability, Candidate, Intent, PaymentMethod, RoutingBasis, Status
from gateway.merchants.merchant import Merchant, ProviderTerms, Terms
from gateway.payments.routing import router as router_module
from gateway.payments.routing.decision import DRAW_BITS, Inputs, RoutingPlan, decide
from gateway.payments.routing.policy import Band, Cost, HealthLimits, RoutingPolicy, Rule, When
from gateway.payments.routing.registry import ActiveRouting
from tests.payments.routing import first_evaluator
from tests.payments.routing.providers import PROVIDERS, version

NAMES = ["a", "b", "c", "d"]
VALUES = {
    "method": ["card", "upi"],
    "currency": ["usd", "eur"],
    "brand": ["visa", "amex"],
    "bin": ["4", "4242", "510510"],
    "issuer": ["one", "two"],
    "merchant": ["m1", "m2"],
}


def some(rng, values, least=0):
    return rng.sample(values, rng.randint(least, len(values)))


def any_rule(rng):
    conditions = {name: frozenset(some(rng, values, 1)) for name, values in VALUES.items() if rng.random() < 0.2}
    band = rng.choice([None, None, None, Band(), Band(1_000), Band(0, 1_000)])
    weights = {name: rng.choice([0, 1, 1, 3, 50]) for name in sorted(some(rng, NAMES, 1))}
    fallback = tuple(some(rng, [name for name in NAMES if name not in weights]))
    when = rng.choice([None, *[When(amount=band, **conditions)] * 3])
    return Rule("rule", weights, fallback, when, rng.choice(["weight", "cost"]), rng.random() < 0.7)


def any_policy(rng):
    return RoutingPolicy(
        tuple(any_rule(rng) for _ in range(rng.randint(1, 5))),
        issuers={"one": frozenset({"42"}), "two": frozenset({"5", "37"})},
        costs={name: Cost(rng.choice([100, 200]), rng.choice([{}, {"usd": 10}])) for name in NAMES},
        health=HealthLimits(rng.choice([0, 5_000]), rng.choice([None, 1_000]), rng.choice([0, 100, 600])),
    )


def any_payments(rng):
    """All of one case."""
    standings = [Availability.OK] * 8 + [Availability.DRAINED] * 2 + sorted(Availability)
    rates, latencies = [None, 4_000, 9_400, 9_500, 9_500, 9_900], [None, 200, 2_000]
    seen = tuple(Candidate(name, *map(rng.choice, (standings, rates, latencies))) for name in some(rng, NAMES, 1))
    method, currency = rng.choice(VALUES["method"]), rng.choice(VALUES["currency"])
    preferred = tuple(some(rng, NAMES)) if rng.random() < 0.2 else ()
    for _ in range(8):
        brand, bin_ = rng.choice([("visa", "424242"), ("amex", "378282"), ("visa", "510510"), ("", "")])
        merchant, amount = rng.choice(VALUES["merchant"]), rng.choice([0, 999, 1_000, 1_001])
        draw = rng.choice([0, 2**DRAW_BITS // 2, 2**DRAW_BITS - 1, rng.getrandbits(DRAW_BITS)])
        yield Inputs(merchant, method, amount, currency, brand, bin_, seen, preferred, draw)


def test_a_plan_decides_as_the_first_evaluator_however_often_it_is_used():
    rng, bases = random.Random(1), set()
    for _ in range(3_000):
        policy, payments = any_policy(rng), list(any_payments(rng))
        plan = RoutingPlan(
            policy, payments[0].method, payments[0].currency, payments[0].candidates, payments[0].preferred
        )
        for each in payments:
            choice = plan.choose(each.merchant, each.amount, each.brand, each.bin, each.draw)
            assert choice == decide(policy, each) == first_evaluator.decide(policy, each), (policy, each)
            bases.add(choice and choice.basis)
    assert bases == {None, *RoutingBasis}


class Traffic:
    """A router on a clock of its own."""

    def __init__(self):
        self.now_s = 1_000.0
        self.router = router_module.Router(PROVIDERS, "sandbox", None, bool)
        self.router.active = ActiveRouting(version("rules: [{providers: {card_a: 1}, fallback: card_b}]"), frozenset())

    def route(self, merchant, **terms):
        method = PaymentMethod("pm_1", merchant, 1, "card", CardFacts("tok", "visa", "424242", "1111", 1, 2044, "f"))
        intent = Intent("pi_1", merchant, 0, Status.PROCESSING, 5, "usd")
        return self.router.route(Merchant(merchant, 0, "", Terms(providers=ProviderTerms(**terms))), intent, method)

    def call(self, merchant, outcome, times):
        health = self.router._health["card_a"]
        for card in range(times):
            health.end(health.begin(merchant, str(card), self.now_s), Result(outcome), self.now_s)

    async def review(self):
        for _ in range(2):
            await self.router.review()
            self.now_s += 1.6


@pytest.fixture
def traffic(monkeypatch):
    made = Traffic()
    monkeypatch.setattr(router_module, "monotonic", lambda: made.now_s)
    return made


@pytest.mark.parametrize(("failing", "others_get"), [(["m1"], "card_a"), (["m2", "m3", "m4"] * 2, "card_b")])
async def test_a_breaker_acts_on_the_very_next_payment_with_no_review_between(traffic, failing, others_get):
    assert traffic.route("m1").provider == "card_a"
    for merchant in failing:
        traffic.call(merchant, Outcome.UNKNOWN, 6)
    await traffic.review()
    assert [traffic.route(name).provider for name in ("m0", "m1", "m0")] == [others_get, "card_b", others_get]
    traffic.now_s += 1
    assert [traffic.route("m1").provider for _ in range(2)] == ["card_a", "card_b"]  # one probe
    traffic.call("m1", Outcome.APPROVED, 2)
    assert traffic.route("m1").routing.candidates[0].standing is Availability.OK


async def test_a_merchant_keeps_its_own_figures_and_constraints(traffic):
    traffic.call("m1", Outcome.HARD_DECLINE, 100)
    traffic.call("m2", Outcome.APPROVED, 100)
    await traffic.review()
    rates = [traffic.route(name).routing.candidates[0].approval_bps for name in ("m0", "m1", "m0")]
    assert rates == [10_000, 5_000, 10_000]
    assert traffic.route("m3", never=("card_a",)).provider == "card_b"
    assert traffic.route("m4").provider == "card_a"


def test_merchants_share_a_plan_and_the_plans_are_bounded(traffic):
    for number in range(router_module.MAX_PLANS * 2):
        traffic.route(f"m{number}")
    assert len(traffic.router._plans) == 1
    for number in range(router_module.MAX_PLANS * 2):
        assert traffic.route("m1", never=(f"gone_{number}",)).provider == "card_a"
        assert len(traffic.router._plans) <= router_module.MAX_PLANS
