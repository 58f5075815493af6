"""The adapters by name, and what a configured provider can do."""

from collections.abc import Mapping

from msgspec import Struct, structs

from adapters.adyen import Adyen
from adapters.interface import Adapter, Capabilities, ReportsByApi
from adapters.razorpay import Razorpay
from adapters.sandbox import SandboxCard, SandboxUpi
from adapters.stripe import Stripe
from gateway.core.settings import Provider, Settings, SettingsError

ADAPTERS: Mapping[str, Adapter] = {
    "stripe": Stripe(),
    "adyen": Adyen(),
    "razorpay": Razorpay(),
    "sandbox_card": SandboxCard(),
    "sandbox_upi": SandboxUpi(),
}


class ConnectedProvider(Struct, frozen=True):
    """A provider from the settings, with its adapter's capabilities narrowed to this account's."""

    name: str
    adapter: Adapter
    capabilities: Capabilities
    settings: Provider


def connected_providers(settings: Settings) -> dict[str, ConnectedProvider]:
    return {name: _connect(name, provider, settings) for name, provider in settings.providers.items()}


def _connect(name: str, provider: Provider, settings: Settings) -> ConnectedProvider:
    section = f"[providers.{name}]"
    if provider.adapter not in ADAPTERS:
        raise SettingsError(f"{section}: no adapter is called {provider.adapter}. Use one of {', '.join(ADAPTERS)}.")
    if settings.mode == "live" and provider.adapter.startswith("sandbox_"):
        raise SettingsError(f"{section}: a simulated provider cannot be used in live mode.")
    if settings.mode == "live" and not provider.base_url.startswith("https://"):
        raise SettingsError(f"{section}: base_url must be https in live mode.")
    adapter = ADAPTERS[provider.adapter]
    if provider.settlement.fetch_since and not isinstance(adapter, ReportsByApi):
        raise SettingsError(f"{section}: the {provider.adapter} adapter fetches no reports. Give its files a place.")
    declared = adapter.capabilities
    currencies = declared.currencies
    if provider.currencies is not None:
        currencies = frozenset(currency.lower() for currency in provider.currencies)
    if beyond := currencies - declared.currencies:
        raise SettingsError(f"{section}: the {provider.adapter} adapter does not take {', '.join(sorted(beyond))}.")
    if lacking := set(declared.options) - provider.options.keys():
        raise SettingsError(f"{section}: options needs {', '.join(sorted(lacking))}.")
    if settings.mode == "live" and (provider.finality_s or declared.finality_s) < declared.finality_s:
        raise SettingsError(f"{section}: finality_s must be at least {declared.finality_s}, or a late payment is lost.")
    if settings.mode == "live" and not provider.currencies:
        raise SettingsError(
            f"{section}: live mode needs currencies, the list of those that this account settles unconverted. "
            "A payment in any other would be settled in a currency that the books do not expect."
        )
    capabilities = structs.replace(
        declared,
        currencies=currencies,
        inquiry=declared.inquiry and provider.inquiry,
        finality_s=provider.finality_s or declared.finality_s,
    )
    return ConnectedProvider(name, adapter, capabilities, provider)
