"""All the targets, by name."""

from tests.fuzz.targets import (
    bank,
    card_export,
    cde,
    compiled,
    operators,
    providers,
    requests,
    settlement,
    webhooks,
    wire,
)

TARGETS = {
    name: target
    for module in (compiled, requests, wire, cde, card_export, providers, settlement, bank, operators, webhooks)
    for name, target in module.TARGETS.items()
}
