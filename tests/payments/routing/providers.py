"""Providers and policies for the tests that need no stack."""

from adapters.registry import connected_providers
from gateway.core.settings import Provider, Settings
from gateway.payments.routing.policy_file import read_policy

URL = "http://127.0.0.1:1"
PROVIDERS = connected_providers(
    Settings(
        "sandbox",
        providers={
            "card_a": Provider("sandbox_card", URL),
            "card_b": Provider("sandbox_card", URL),
            "no": Provider("sandbox_card", URL, currencies=("usd", "nok")),
            "upi_a": Provider("sandbox_upi", URL),
        },
    )
)


def version(text):
    return read_policy(text.encode() if isinstance(text, str) else text, PROVIDERS)
