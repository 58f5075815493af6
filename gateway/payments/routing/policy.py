"""A routing policy as it is stored. Old ones are replayed for years, so no field's meaning or default ever changes."""

import hashlib
from collections.abc import Mapping
from typing import Literal

import msgspec
from msgspec import Struct, field

from adapters.interface import Capabilities
from adapters.registry import ConnectedProvider
from adapters.vocabulary import Step
from gateway.events.objects import StoredStruct
from gateway.payments.rules.intents import NO_CURRENCY
from hotpath import canonical_json

ID_HEX_DIGITS = 24  # every attempt carries the id, and the store refuses a second body for one
BIN_DIGITS = 6  # all that the gateway knows of a card's start


class Band(StoredStruct, frozen=True):
    """In minor units. Both ends are inside it."""

    min: int = 0
    max: int | None = None


class When(StoredStruct, frozen=True):
    """Every condition that is given must hold, and any one of a condition's values will do."""

    method: frozenset[str] | None = None
    currency: frozenset[str] | None = None
    amount: Band | None = None
    brand: frozenset[str] | None = None
    bin: frozenset[str] | None = None
    issuer: frozenset[str] | None = None
    merchant: frozenset[str] | None = None


class Rule(StoredStruct, frozen=True):
    name: str
    providers: dict[str, int]  # weights, in the order of the names
    fallback: tuple[str, ...] = ()
    when: When | None = None
    choose: Literal["weight", "cost"] = "weight"
    merchant_preference: bool = True


class Cost(StoredStruct, frozen=True):
    bps: int = 0
    fixed: dict[str, int] = field(default_factory=dict)  # minor units, by currency


class HealthLimits(StoredStruct, frozen=True):
    min_approval_bps: int = 0
    max_latency_ms: int | None = None
    close_approval_bps: int = 100


DEFAULT_HEALTH = HealthLimits()


class RoutingPolicy(StoredStruct, frozen=True):
    rules: tuple[Rule, ...]
    description: str = ""
    issuers: dict[str, frozenset[str]] = field(default_factory=dict)  # each one's BINs
    costs: dict[str, Cost] = field(default_factory=dict)
    health: HealthLimits = DEFAULT_HEALTH


class PolicyVersion(Struct, frozen=True):
    """A policy with its canonical JSON, and an id that is the hash of that JSON."""

    id: str
    body: str
    policy: RoutingPolicy

    @classmethod
    def of(cls, policy: RoutingPolicy) -> "PolicyVersion":
        # orjson would round an integer beyond 64 bits, which must be refused.
        return cls.from_body(canonical_json(msgspec.json.decode(msgspec.json.encode(policy, order="sorted"))).decode())

    @classmethod
    def from_body(cls, body: str) -> "PolicyVersion":
        digest = hashlib.sha256(body.encode()).hexdigest()
        return cls(f"pol_{digest[:ID_HEX_DIGITS]}", body, msgspec.json.decode(body, type=RoutingPolicy))


def built_in(providers: Mapping[str, ConnectedProvider]) -> PolicyVersion:
    """The default policy: the first provider in the settings gets the payment, and the others are its fallbacks."""
    rules = []
    for rail in sorted({each.capabilities.rail for each in providers.values()}):
        first, *others = (name for name, each in providers.items() if each.capabilities.rail == rail)
        rules.append(Rule(rail, {first: 100}, tuple(others), When(method=frozenset({rail}))))
    return PolicyVersion.of(RoutingPolicy(tuple(rules), "Built in: the providers in the order of the settings."))


def can_take(capabilities: Capabilities, method: str, currency: str, manual_capture: bool) -> bool:
    """A card that is only being saved has no currency."""
    return (
        capabilities.rail == method
        and (currency == NO_CURRENCY or currency in capabilities.currencies)
        and (not manual_capture or Step.CAPTURE in capabilities.steps)
    )
