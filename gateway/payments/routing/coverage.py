"""Checks that a routing policy gives a provider to every payment that some provider could take."""

from collections.abc import Iterable, Mapping

from adapters.registry import ConnectedProvider
from gateway.core.errors import Refusal
from gateway.core.money import format_money
from gateway.merchants.merchant import Merchant, ProviderTerms
from gateway.payments.routing.policy import Band, RoutingPolicy, Rule, When, can_take
from gateway.payments.rules.intents import NO_CURRENCY

_ALWAYS = When()


def require_coverage(
    policy: RoutingPolicy, providers: Mapping[str, ConnectedProvider], merchants: Iterable[Merchant]
) -> None:
    """Checks for an unconstrained merchant, and for each existing one whose constraints narrow its choice."""
    if payment := _unroutable_payment(policy, providers, ProviderTerms(), ""):
        raise Refusal(None, f"The policy gives no provider to {payment}. End `rules` with one that takes the rest.")
    named = {merchant for rule in policy.rules for merchant in (rule.when or _ALWAYS).merchant or ()}
    checked = {(ProviderTerms(), "")}
    for merchant in merchants:
        terms = ProviderTerms(only=merchant.terms.providers.only, never=merchant.terms.providers.never)
        case = terms, merchant.id if merchant.id in named else ""
        if case not in checked:
            require_merchant_coverage(policy, providers, merchant)
        checked.add(case)


def require_merchant_coverage(
    policy: RoutingPolicy, providers: Mapping[str, ConnectedProvider], merchant: Merchant
) -> None:
    terms = merchant.terms.providers
    if not any(map(terms.allows, providers)):
        raise Refusal(None, f"The constraints of {merchant.id} allow none of the providers in the settings.")
    if payment := _unroutable_payment(policy, providers, terms, merchant.id):
        message = f"Within the constraints of {merchant.id}, the policy gives no provider to {payment}."
        raise Refusal(None, f"{message} It must name one that the merchant allows, if only as a fallback.")


def _unroutable_payment(
    policy: RoutingPolicy, providers: Mapping[str, ConnectedProvider], terms: ProviderTerms, merchant: str
) -> str | None:
    allowed = {name: each.capabilities for name, each in providers.items() if terms.allows(name)}
    kinds = {(each.rail, currency) for each in allowed.values() for currency in each.currencies}
    saving = [("card", NO_CURRENCY)] if any(rail == "card" for rail, _ in kinds) else []
    for method, currency in [*sorted(kinds, key=lambda kind: (kind[1] != "usd", kind)), *saving]:
        for manual in (False,) if currency == NO_CURRENCY else (False, True):
            able = {name for name, each in allowed.items() if can_take(each, method, currency, manual)}
            bands = [band for rule in policy.rules if (band := _band(rule, able, method, currency, merchant))]
            if able and (amount := _first_gap(bands)) is not None:
                if currency == NO_CURRENCY:
                    return "a card that is being saved, which has no amount or currency"
                return f"a {method} payment of {format_money(amount, currency)}{' with manual capture' * manual}"
    return None


def _band(rule: Rule, able: set[str], method: str, currency: str, merchant: str) -> Band | None:
    """The amounts that the rule takes for every card. None for a rule that matches only certain cards."""
    when = rule.when or _ALWAYS
    conditions = ((method, when.method), (currency, when.currency), (merchant, when.merchant))
    if when.brand or when.bin or when.issuer or any(given and value not in given for value, given in conditions):
        return None
    if able.isdisjoint([*(name for name, weight in rule.providers.items() if weight), *rule.fallback]):
        return None
    return when.amount or Band()


def _first_gap(bands: list[Band]) -> int | None:
    amount = 1
    for band in sorted(bands, key=lambda each: each.min):
        if band.min > amount:
            break
        if band.max is None:
            return None
        amount = max(amount, band.max + 1)
    return amount
