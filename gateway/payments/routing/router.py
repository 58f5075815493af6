"""Routes to the first provider in the settings that takes the method and the currency, with the next in reserve."""

from collections.abc import Mapping

from adapters.registry import Connected
from adapters.vocabulary import Step
from gateway.core.errors import Refusal
from gateway.events.objects import Intent, PaymentMethod


class Router:
    def __init__(self, providers: Mapping[str, Connected]) -> None:
        self._providers = providers

    def route(self, intent: Intent, method: PaymentMethod) -> tuple[str, str | None]:
        able = [
            name
            for name, provider in self._providers.items()
            if provider.capabilities.rail == method.type
            and (intent.is_setup or intent.currency in provider.capabilities.currencies)
            and (intent.capture_method != "manual" or Step.CAPTURE in provider.capabilities.steps)
        ]
        if not able:
            message = f"No provider is set up to take this {method.type} payment in {intent.currency}."
            raise Refusal("payment_method_not_available", message, param="currency")
        return able[0], able[1] if len(able) > 1 else None
