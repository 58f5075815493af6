"""Each provider's secrets, sealed in the vault."""

from collections.abc import Mapping

import msgspec

from adapters.interface import Account
from adapters.registry import ConnectedProvider, connected_providers
from cde_proxy import key_labels
from cde_proxy.key_generation import follow_generation
from gateway.core.errors import Unavailable
from gateway.core.logs import log
from gateway.core.settings import Settings, SettingsError, required
from gateway.keys import BrokenSeal, Keyring, open_keyring
from gateway.storage.database import Database
from gateway.storage.stores import vault_database

REFRESH_S = 1.0  # how soon a running CDE uses new credentials, and new keys
MAX_CREDENTIAL_CHARS = 4_096  # providers' keys are a few hundred at most

_SET = """
INSERT INTO provider_credentials (provider, sealed) VALUES ($1, $2)
ON CONFLICT (provider) DO UPDATE SET sealed = excluded.sealed, set_at = now()
"""


async def set_credentials(settings: Settings, provider: str, credentials: Mapping[str, str]) -> None:
    """Replaces all of a provider's credentials. Raises SettingsError for wrong names or values."""
    providers = connected_providers(settings)
    if provider not in providers:
        raise SettingsError(f"The settings have no [providers.{provider}]. They have: {', '.join(providers)}.")
    needed = providers[provider].capabilities.credentials
    if credentials.keys() != set(needed):  # a wrong name is not quoted: it may be a secret in the wrong place
        raise SettingsError(f"{provider} takes exactly these credentials: {', '.join(needed)}.")
    values = {name: value.strip() for name, value in credentials.items()}
    for name, value in values.items():
        if not 0 < len(value) <= MAX_CREDENTIAL_CHARS or not (value.isascii() and value.isprintable()):
            raise SettingsError(f"{name} must be one line of 1 to {MAX_CREDENTIAL_CHARS} ASCII characters.")
    keyring = open_keyring(required(settings.cde, "cde").keys, settings.mode)
    async with vault_database(settings) as vault:
        await vault.verify()
        await follow_generation(vault, keyring)
        sealed = keyring.seal(key_labels.CREDENTIALS, msgspec.json.encode(values), provider.encode())
        await vault.fetch(_SET, provider, sealed)


class ProviderAccounts:
    """Held in memory, so that a capture or a refund outlives an outage of the vault."""

    def __init__(self, providers: Mapping[str, ConnectedProvider], database: Database, keyring: Keyring) -> None:
        self._providers = providers
        self._database = database
        self._keyring = keyring
        self._sealed: dict[str, bytes] = {}
        self._accounts: dict[str, Account] = {}

    def of(self, provider: str) -> Account | None:
        return self._accounts.get(provider)

    async def refresh(self) -> None:
        await follow_generation(self._database, self._keyring)
        for provider, sealed in await self._database.fetch("SELECT provider, sealed FROM provider_credentials"):
            if provider in self._providers and sealed != self._sealed.get(provider):
                try:
                    self._open(provider, sealed)
                except SettingsError as missing:  # a new key has not reached this site's HSM, so the old values stay
                    raise Unavailable(str(missing)) from None
                self._sealed[provider] = sealed

    def _open(self, provider: str, sealed: bytes) -> None:
        try:
            plaintext = self._keyring.unseal(key_labels.CREDENTIALS, sealed, provider.encode())
        except BrokenSeal:
            log.error("credentials cannot be unsealed with this CDE's keys; set them again", provider=provider)
            self._accounts.pop(provider, None)
        else:
            values = msgspec.json.decode(plaintext, type=dict[str, str])
            self._accounts[provider] = Account(values, self._providers[provider].settings.options)
