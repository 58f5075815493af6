"""Routes live attempts: gathers the inputs for `decision.py`, and reports each call's result to `health.py`."""

import asyncio
from collections.abc import Callable, Mapping
from functools import cache
from random import getrandbits
from time import monotonic

from adapters.registry import ConnectedProvider
from adapters.sandbox import TEST_CARDS
from adapters.vocabulary import Call, Outcome, Result, Step
from gateway.core.errors import Refusal, Unavailable
from gateway.core.logs import log
from gateway.core.settings import Mode
from gateway.events.objects import Availability, Candidate, Intent, PaymentMethod, Routing, RoutingBasis
from gateway.merchants.merchant import Merchant, ProviderTerms
from gateway.payments.routing import metrics, registry
from gateway.payments.routing.decision import DRAW_BITS, EVALUATOR, RoutingPlan
from gateway.payments.routing.health import EVERYBODY, ProviderHealth, TrackedCall
from gateway.payments.routing.policy import can_take
from gateway.payments.rules.attempts import Route
from gateway.storage.database import Database

REVIEW_S = 0.2  # well under the time after which a call is overdue
MAX_PLANS = 1_000  # more than a worker makes payments between two reviews

# The method, the currency, whether capture is manual, the merchant's constraints, the provider that was tried, and
# the merchant if it does not see the providers as the others do.
RoutingCase = tuple[str, str, bool, ProviderTerms, str | None, str]
PlanInputs = tuple[str, str, tuple[Candidate, ...], tuple[str, ...]]  # what a plan is made from, besides the policy

_PREPARE = Step.PREPARE  # an enum's member is slow to look up, and this is the buyer's path
_TEST_CARDS = frozenset(number[:6] + number[-4:] for number in TEST_CARDS.values())
# These cards make a simulator stall or fail on purpose, so their results say nothing of its health.
_FAULT_CARDS = frozenset(number[:6] + number[-4:] for number in TEST_CARDS.values() if number.startswith("40000099"))


class Router:
    def __init__(
        self,
        providers: Mapping[str, ConnectedProvider],
        mode: Mode,
        control: Database,
        cde_is_stalled: Callable[[], bool],
    ) -> None:
        self.active: registry.ActiveRouting | None = None
        self._providers = providers
        self._control = control
        self._cde_is_stalled = cde_is_stalled
        self._refused_cards = _TEST_CARDS if mode == "live" else frozenset()
        self._health = {name: ProviderHealth(name) for name in providers}
        self._able = cache(self._find_able)
        self._plans: dict[RoutingCase, RoutingPlan] = {}  # until the next review, or change of policy or drains
        self._plans_by_view: dict[PlanInputs, RoutingPlan] = {}  # likewise, but also valid while a breaker is open
        self._with_own_view: set[str] = set()
        self._refreshing = asyncio.Lock()  # so that an older reading never lands after a newer

    async def refresh(self) -> None:
        """If it fails, what was last read stays in force."""
        known = self.active
        async with self._refreshing:
            if self.active is not known:
                return
            async with self._control.transaction() as connection:
                found = await registry.read_active(connection, self._providers, known.version if known else None)
            if found != known:
                log.info("routing", policy=found.version.id, drained=",".join(sorted(found.drained)))
            self.active = found
            self._clear_plans()

    async def check_loaded(self) -> None:
        if self.active is None:
            await self.refresh()

    def route(self, merchant: Merchant, intent: Intent, method: PaymentMethod) -> Route:
        if self._refused_cards and method.card and method.card.bin + method.card.last4 in self._refused_cards:
            message = "This is a test card, and this installation is in live mode."
            raise Refusal("card_declined", message, param="payment_method", status=402, type="card_error")
        route = self._route(merchant, intent, method, None)
        if route is None:
            what = (
                f"this {method.type} setup" if intent.is_setup else f"this {method.type} payment in {intent.currency}"
            )
            raise Refusal("payment_method_not_available", f"No provider is set up to take {what}.", param="currency")
        if not route.has_reserve and route.routing.basis is RoutingBasis.NONE:
            metrics.UNROUTED.labels(method.type).inc()
        return route

    def fail_over(self, merchant: Merchant, intent: Intent, method: PaymentMethod, tried: str) -> Route | None:
        """Makes a new decision from the present inputs, without the provider that was tried."""
        route = self._route(merchant, intent, method, tried)
        if route is None or route.routing.basis is RoutingBasis.NONE:
            return None
        metrics.FAILOVERS.labels(tried, method.type).inc()
        return route

    def begin(self, call: Call, merchant: str, method: PaymentMethod) -> TrackedCall | None:
        """Starts tracking one call of an attempt. Call `end` with its result."""
        card = method.card.bin + method.card.last4 if method.card else ""
        return None if card in _FAULT_CARDS else self._health[call.provider].begin(merchant, card, monotonic())

    def end(self, call: Call, tracked: TrackedCall | None, result: Result) -> None:
        if tracked is not None:
            # Were a prepare step's answer counted, it would cancel out the hang of each authorization after it.
            prepared = call.step is _PREPARE and result.outcome is Outcome.APPROVED
            self._health[call.provider].end(tracked, None if prepared else result, monotonic())

    async def review(self) -> None:
        now_s = monotonic()
        if self._cde_is_stalled():
            for health in self._health.values():
                health.discount_open_calls()
        opened = {name: health.review(now_s) for name, health in self._health.items()}
        self._clear_plans()
        self._with_own_view = {
            merchant for health in self._health.values() for merchant in health.merchants_with_own_view()
        }
        for name, health in self._health.items():
            rail = self._providers[name].capabilities.rail
            for scope in opened[name]:
                log.warning("breaker opened", provider=name, merchant=scope)
                metrics.TRIPS.labels(name, rail, "all" if scope == EVERYBODY else "merchant").inc()
            metrics.publish(health, rail, self.active is not None and name in self.active.drained)

    def _find_able(self, method: str, currency: str, manual_capture: bool) -> tuple[ProviderHealth, ...]:
        able = (
            name for name, p in self._providers.items() if can_take(p.capabilities, method, currency, manual_capture)
        )
        return tuple(self._health[name] for name in able)

    def _route(self, merchant: Merchant, intent: Intent, method: PaymentMethod, tried: str | None) -> Route | None:
        if self.active is None:
            raise Unavailable("the routing policy has not been read yet")
        terms, viewer = merchant.terms.providers, merchant.id if merchant.id in self._with_own_view else ""
        case = method.type, intent.currency, intent.capture_method == "manual", terms, tried, viewer
        plan = self._plans.get(case) or self._plan(self.active, case)
        draw, card = getrandbits(DRAW_BITS), method.card
        choice = plan.choose(merchant.id, intent.amount, card.brand if card else "", card.bin if card else "", draw)
        if choice is None:
            return None
        if self._health[choice.provider].breakers and choice.basis is not RoutingBasis.NONE:
            self._health[choice.provider].take_probe(merchant.id, monotonic())
        policy = self.active.version.id
        routing = Routing(
            EVALUATOR, policy, choice.rule, choice.basis, method.type, draw, plan.candidates, terms.prefer
        )
        return Route(choice.provider, routing, choice.has_reserve)

    def _plan(self, active: registry.ActiveRouting, case: RoutingCase) -> RoutingPlan:
        method, currency, manual_capture, terms, tried, viewer = case
        seen, now_s, lasts = [], monotonic(), True
        for health in self._able(method, currency, manual_capture):
            name = health.provider
            if not terms.allows(name):
                seen.append(Candidate(name, Availability.BARRED))
            elif name == tried:
                seen.append(Candidate(name, Availability.TRIED))
            elif name in active.drained:
                seen.append(Candidate(name, Availability.DRAINED))
            else:
                seen.append(health.as_seen_by(viewer, now_s))
                # Only a review opens a breaker, but an open one changes with the time and with each probe.
                lasts = lasts and seen[-1].standing is Availability.OK
        if len(self._plans) >= MAX_PLANS or len(self._plans_by_view) >= MAX_PLANS:
            self._clear_plans()
        view = method, currency, tuple(seen), terms.prefer
        plan = self._plans_by_view[view] = self._plans_by_view.get(view) or RoutingPlan(active.version.policy, *view)
        if lasts:
            self._plans[case] = plan
        return plan

    def _clear_plans(self) -> None:
        self._plans.clear()
        self._plans_by_view.clear()
