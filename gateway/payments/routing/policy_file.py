"""Parses a routing policy's YAML. Two files with the same meaning give the same policy, and so the same id."""

import re
from collections.abc import Callable, Mapping
from typing import get_args

from adapters.registry import ConnectedProvider
from adapters.vocabulary import DEADLINE_MS, Rail
from gateway.core.ids import shard_of
from gateway.core.money import EXPONENTS
from gateway.payments.routing.policy import (
    BIN_DIGITS,
    DEFAULT_HEALTH,
    Band,
    Cost,
    HealthLimits,
    PolicyVersion,
    RoutingPolicy,
    Rule,
    When,
)
from gateway.payments.routing.yaml_tree import Node, read_tree
from hotpath import card_brand, holds_card_number

MAX_RULES = 500  # they are tried in turn for each attempt
MAX_WEIGHT = 10_000
MAX_AMOUNT = 10**15  # canonical JSON keeps integers exact up to 2^53
MAX_TEXT_CHARS = 500

_BRANDS = sorted({card_brand(f"{prefix:04}") for prefix in range(10_000)})
_CURRENCIES = sorted(EXPONENTS)
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_EMOJI_JOINER = "\u200d"
_MINOR_UNITS = "an amount in minor units (1050 for 10.50)"
_BPS = "a rate in basis points (250 for 2.5%)"
_PROVIDER = "a provider in the settings"


def read_policy(data: bytes, providers: Mapping[str, ConnectedProvider]) -> PolicyVersion:
    """Raises PolicyError. `coverage.py` checks separately that every payment gets a provider."""
    root = read_tree(data)
    top = root.mapping(RoutingPolicy.__struct_fields__)
    if "rules" not in top:
        root.refuse("a policy needs `rules`.")
    issuers = top["issuers"].mapping() if "issuers" in top else {}
    for name, node in issuers.items():
        _label(Node(name, node.line, node.path))
    priced = top["costs"].mapping(list(providers), _PROVIDER) if "costs" in top else {}
    costs = {name: _cost(node) for name, node in priced.items()}
    nodes = top["rules"].items()
    if len(nodes) > MAX_RULES:
        top["rules"].refuse(f"there are more than {MAX_RULES} rules.")
    rules: dict[str, Rule] = {}
    for number, node in enumerate(nodes, 1):
        rule = _rule(node, f"rule {number}", providers, list(issuers), costs)
        if rules.setdefault(rule.name, rule) is not rule:
            node.refuse(f"an earlier rule is also called {rule.name!r}.")
    return PolicyVersion.of(
        RoutingPolicy(
            tuple(rules.values()),
            _label(top["description"]) if "description" in top and top["description"].value else "",
            {name: frozenset(map(_bin, node.items())) for name, node in issuers.items()},
            costs,
            _health(top["health"]) if "health" in top else DEFAULT_HEALTH,
        )
    )


def _rule(
    node: Node, unnamed: str, providers: Mapping[str, ConnectedProvider], issuers: list[str], costs: Mapping[str, Cost]
) -> Rule:
    fields = node.mapping(Rule.__struct_fields__)
    if "providers" not in fields:
        node.refuse("a rule needs `providers`, as in {card_a: 70, card_b: 30}.")
    weights = _weights(fields["providers"], list(providers))
    fallback: list[str] = []
    for each in fields["fallback"].items() if "fallback" in fields else ():
        if (name := each.word(list(providers), _PROVIDER)) in (*weights, *fallback):
            each.refuse(f"{name} is already in this rule.")
        fallback.append(name)
    when = _when(fields["when"], issuers) if "when" in fields else None
    rails = when and (when.method or ((when.brand or when.bin or when.issuer) and {"card"}))
    for name in (*weights, *fallback):
        if rails and (rail := providers[name].capabilities.rail) not in rails:
            node.refuse(f"{name} takes {rail} payments, which this rule never matches.")
    by_cost = "choose" in fields and fields["choose"].word(("weight", "cost"), "a way to choose") == "cost"
    if by_cost and (unpriced := sorted(weights.keys() - costs.keys())):
        fields["choose"].refuse(f"choosing by cost needs {unpriced[0]} under `costs`.")
    preference = fields.get("merchant_preference")
    return Rule(
        _label(fields["name"]) if "name" in fields else unnamed,
        weights,
        tuple(fallback),
        when,
        "cost" if by_cost else "weight",
        preference is None or _TRUTHS[preference.word(list(_TRUTHS), "true or false")],
    )


def _weights(node: Node, providers: list[str]) -> dict[str, int]:
    if isinstance(node.value, list):
        node.refuse("give each provider a weight, as in {card_a: 70, card_b: 30}. For an order, use `fallback`.")
    if isinstance(node.value, str):
        return {node.word(providers, _PROVIDER): 100}
    weights = {name: each.number(MAX_WEIGHT, "a weight") for name, each in node.mapping(providers, _PROVIDER).items()}
    if not any(weights.values()):
        node.refuse("at least one weight must be above 0.")
    return weights


def _when(node: Node, issuers: list[str]) -> When | None:
    fields = node.mapping(When.__struct_fields__, "a condition")

    def values(name: str, read: Callable[[Node], str]) -> frozenset[str] | None:
        return frozenset(map(read, fields[name].items())) if name in fields else None

    when = When(
        values("method", lambda each: each.word(get_args(Rail), "a method")),
        values("currency", lambda each: each.word(_CURRENCIES, "an ISO 4217 currency code")),
        _band(fields["amount"]) if "amount" in fields else None,
        values("brand", lambda each: each.word(_BRANDS, "a card brand")),
        values("bin", _bin),
        values("issuer", lambda each: each.word(issuers, "listed under `issuers`")),
        values("merchant", _merchant),
    )
    if when.amount is not None and when.currency is None:
        fields["amount"].refuse("an amount means nothing without `currency` beside it.")
    if when.method and "card" not in when.method and (when.brand or when.bin or when.issuer):
        node.refuse("only a card has a brand, a BIN or an issuer, so this never matches.")
    return when if fields else None


def _band(node: Node) -> Band:
    ends = {end: each.number(MAX_AMOUNT, _MINOR_UNITS) for end, each in node.mapping(Band.__struct_fields__).items()}
    band = Band(**ends)
    if band.max is not None and band.min > band.max:
        node.refuse("min is above max, so this never matches.")
    return band


def _bin(node: Node) -> str:
    if not re.fullmatch(f"[0-9]{{1,{BIN_DIGITS}}}", digits := node.text().replace(" ", "")):
        node.refuse(f"a BIN is the first 1 to {BIN_DIGITS} digits of a card. Write several as [4242, 555555].")
    return digits


def _merchant(node: Node) -> str:
    if not (text := node.text()).startswith("acct_") or shard_of(text) is None:
        node.refuse("this is not a merchant's id. Copy one from `tillgate merchants list`.")
    return text


def _cost(node: Node) -> Cost:
    fields = node.mapping(Cost.__struct_fields__)
    fixed = fields["fixed"].mapping(_CURRENCIES, "an ISO 4217 currency code") if "fixed" in fields else {}
    return Cost(
        fields["bps"].number(10_000, _BPS) if "bps" in fields else 0,
        {currency: each.number(MAX_AMOUNT, _MINOR_UNITS) for currency, each in fixed.items()},
    )


def _health(node: Node) -> HealthLimits:
    limits = {
        name: each.number(10_000, _BPS) if name.endswith("_bps") else each.number(DEADLINE_MS, "a time in milliseconds")
        for name, each in node.mapping(HealthLimits.__struct_fields__).items()
    }
    if limits.get("max_latency_ms") == 0:
        node.refuse("no provider answers within a max_latency_ms of 0. For no limit, leave it out.")
    health = HealthLimits(**limits)
    return DEFAULT_HEALTH if health == DEFAULT_HEALTH else health  # the body omits only the default object itself


def _label(node: Node) -> str:
    text = node.text()
    if len(text) > MAX_TEXT_CHARS or not text.replace(_EMOJI_JOINER, "").isprintable() or holds_card_number(text):
        node.refuse(f"this must be up to {MAX_TEXT_CHARS} printable characters, with no card number.")
    return text
