"""The adapters for the sandbox's simulated providers."""

from collections.abc import Mapping

from adapters.sandbox.adapter import SandboxCard, SandboxUpi
from adapters.sandbox.cards import TEST_CARDS

__all__ = ["PROVIDERS", "TEST_CARDS", "SandboxCard", "SandboxUpi"]

# Each simulator's adapter. Its base URL is `{sandbox}/providers/{name}`.
PROVIDERS: Mapping[str, str] = {
    "card_a": "sandbox_card",
    "card_b": "sandbox_card",
    "upi_a": "sandbox_upi",
    "upi_b": "sandbox_upi",
}
