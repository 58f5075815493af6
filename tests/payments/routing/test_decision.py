"""The pure decision."""

import hashlib
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from adapters.link import CardFacts
from gateway.core.errors import Refusal
from gateway.events.objects import Availability, Candidate, Intent, PaymentMethod, RoutingBasis, Status
from gateway.merchants.merchant import Merchant, Terms
from gateway.payments.routing.decision import DRAW_BITS, EVALUATORS, Inputs, decide
from gateway.payments.routing.policy import built_in, can_take
from gateway.payments.routing.registry import ActiveRouting
from gateway.payments.routing.router import Router
from tests.payments.routing.providers import PROVIDERS, version

SHOP = "acct_000000001005LQW6dvnZkq"
A, B, C = Candidate("card_a"), Candidate("card_b"), Candidate("no")
PAYMENT = Inputs("acct_1", "card", 1_000, "usd", "visa", "424242", (A, B, C), (), 0)
BY_COST = version("""
costs: {card_a: {bps: 200}, card_b: {bps: 100, fixed: {usd: 30}}}
health: {min_approval_bps: 5000, max_latency_ms: 1000}
rules: [{providers: {card_a: 1, card_b: 1}, fallback: no, choose: cost}]
""").policy


def chosen(policy, *candidates, **changes):
    choice = decide(policy, replace(PAYMENT, candidates=candidates or PAYMENT.candidates, **changes))
    return choice.provider, choice.basis


def rated(candidate, approval_bps, latency_ms=100):
    return replace(candidate, approval_bps=approval_bps, latency_ms=latency_ms)


@pytest.mark.parametrize(
    ("when", "inside", "outside"),
    [
        ("method: card", {}, {"method": "upi"}),
        ("currency: [eur, usd]", {}, {"currency": "gbp"}),
        ("currency: usd, amount: {min: 1000}", {}, {"amount": 999}),
        ("currency: usd, amount: {max: 1000}", {}, {"amount": 1_001}),
        ("brand: visa", {}, {"brand": "amex"}),
        ("bin: [4242]", {}, {"bin": "424342"}),
        ("issuer: acme", {"bin": "555555"}, {"bin": "555554"}),
        (f"merchant: {SHOP}", {"merchant": SHOP}, {}),
    ],
)
def test_the_first_rule_whose_conditions_hold_decides(when, inside, outside):
    rules = f"[{{when: {{{when}}}, providers: card_b}}, {{providers: card_a}}]"
    policy = version(f"issuers: {{acme: 555555}}\nrules: {rules}").policy
    assert (chosen(policy, **inside)[0], chosen(policy, **outside)[0]) == ("card_b", "card_a")


def test_weights_share_out_the_draws_exactly():
    policy = version("rules: [{providers: {card_a: 3, card_b: 1, no: 0}}]").policy
    shares = Counter(chosen(policy, draw=draw)[0] for draw in range(0, 1 << DRAW_BITS, 16))
    assert shares == {"card_a": 3_072, "card_b": 1_024}


def test_the_built_in_policy_follows_the_order_of_the_settings():
    policy = built_in(PROVIDERS).policy
    assert chosen(policy) == ("card_a", RoutingBasis.WEIGHT)
    assert chosen(policy, replace(A, standing=Availability.TRIED), B, C) == ("card_b", RoutingBasis.FALLBACK)
    assert chosen(policy, C) == ("no", RoutingBasis.FALLBACK)


def test_cost_only_breaks_ties_among_rates_known_to_be_close():
    assert chosen(BY_COST, rated(A, 9_400), rated(B, 9_500), amount=1_000) == ("card_a", RoutingBasis.COST)
    assert chosen(BY_COST, rated(A, 9_500), rated(B, 9_400), amount=5_000) == ("card_b", RoutingBasis.COST)
    assert chosen(BY_COST, rated(A, 9_500), rated(B, 9_399), amount=5_000) == ("card_a", RoutingBasis.APPROVAL)
    assert chosen(BY_COST, rated(A, 9_500), B, amount=5_000) == ("card_a", RoutingBasis.WEIGHT)


def test_a_preference_beats_cost_but_not_bad_health():
    assert chosen(BY_COST, rated(A, 9_500), rated(B, 9_500), preferred=("card_b",)) == (
        "card_b",
        RoutingBasis.PREFERENCE,
    )
    for ill in (rated(B, 4_999), rated(B, 9_500, 1_001), replace(B, standing=Availability.OPEN)):
        assert chosen(BY_COST, A, ill, preferred=("card_b",))[0] == "card_a"
    deaf = version("rules: [{providers: card_a, fallback: card_b, merchant_preference: no}]").policy
    assert chosen(deaf, preferred=("card_b",))[0] == "card_a"


def test_a_provider_doing_badly_is_used_only_when_no_other_is_doing_well():
    assert chosen(BY_COST, rated(A, 10), C) == ("no", RoutingBasis.FALLBACK)
    assert chosen(BY_COST, rated(A, 10), rated(C, 10)) == ("card_a", RoutingBasis.WEIGHT)


def test_a_rule_hands_its_payments_to_the_next_when_drained_but_not_when_a_breaker_opens():
    policy = version("rules: [{providers: card_a}, {providers: card_b}]").policy
    assert chosen(policy, replace(A, standing=Availability.OPEN), B) == ("card_a", RoutingBasis.NONE)
    assert chosen(policy, replace(A, standing=Availability.DRAINED), B) == ("card_b", RoutingBasis.WEIGHT)
    assert chosen(policy, *(replace(each, standing=Availability.DRAINED) for each in (A, B))) == (
        "card_a",
        RoutingBasis.NONE,
    )
    assert chosen(policy, replace(A, standing=Availability.BARRED), B) == ("card_b", RoutingBasis.WEIGHT)


def test_a_provider_is_able_only_within_its_capabilities():
    def able(*payment):
        return [name for name, each in PROVIDERS.items() if can_take(each.capabilities, *payment)]

    assert able("card", "eur", True) == ["card_a", "card_b"]
    assert able("card", "xxx", False) == ["card_a", "card_b", "no"]
    assert (able("upi", "inr", False), able("upi", "inr", True), able("upi", "usd", False)) == (["upi_a"], [], [])


def seeded_inputs():
    draw = random.Random(4)
    for _ in range(5_000):
        seen = tuple(
            Candidate(
                name,
                draw.choice([Availability.OK] * 6 + sorted(Availability)),
                draw.choice([None, 4_000, 9_400, 9_500, 9_900]),
                draw.choice([None, 200, 200, 2_000]),
            )
            for name in ("card_a", "card_b", "no")
        )
        preferred = draw.choice([(), (), ("no", "card_b")])
        amount = draw.choice([1_000, 3_000, 5_000])
        yield replace(PAYMENT, amount=amount, candidates=seen, preferred=preferred, draw=draw.getrandbits(DRAW_BITS))


def test_nothing_overrides_a_constraint_a_drain_or_an_open_breaker():
    for inputs in seeded_inputs():
        usable = [each.provider for each in inputs.candidates if each.standing in (Availability.OK, Availability.PROBE)]
        choice = decide(BY_COST, inputs)
        if usable:
            assert choice.provider in usable and choice.basis is not RoutingBasis.NONE
            assert choice.has_reserve == (len(usable) > 1)
        else:
            assert choice is None or choice.basis is RoutingBasis.NONE


def test_the_first_evaluator_decides_for_ever_as_it_did():
    choices = [EVALUATORS[1](BY_COST, inputs) for inputs in seeded_inputs()]
    decided = " ".join(f"{each.provider}/{each.basis}" if each else "-" for each in choices)
    assert {each.basis for each in choices if each} == set(RoutingBasis)
    assert hashlib.sha256(decided.encode()).hexdigest()[:16] == "f207aceacac33be1"


def test_live_mode_refuses_a_test_card():
    router = Router(PROVIDERS, "live", None, bool)
    router.active = ActiveRouting(built_in(PROVIDERS), frozenset())

    def route(last4):
        method = PaymentMethod("pm_1", SHOP, 1, "card", CardFacts("tok", "visa", "424242", last4, 1, 2044, "f"))
        return router.route(
            Merchant(SHOP, 0, "", Terms()), Intent("pi_1", SHOP, 0, Status.PROCESSING, 5, "usd"), method
        )

    assert route("1111").provider == "card_a"
    with pytest.raises(Refusal, match="test card"):
        route("4242")
