"""The page's key: a publishable key for one intent. It is derived, since a merchant's own is stored only as a hash."""

from gateway.events.objects import Intent
from gateway.merchants.credentials import IntentCredential
from gateway.payments.client_secrets import ClientSecrets

_PREFIX, _SEPARATOR = "pk_page_", "_for_"  # no id begins so, and so no client secret can pass for a key


def page_key(secrets: ClientSecrets, intent: Intent) -> str:
    return secrets.secret_for(f"{_PREFIX}{intent.merchant}{_SEPARATOR}{intent.id}")


def read_page_key(secrets: ClientSecrets, key: str) -> IntentCredential | None:
    """Returns None unless `page_key` made it."""
    if not key.startswith(_PREFIX) or (signed := secrets.owner_of(key)) is None:
        return None
    merchant, _, intent = signed.removeprefix(_PREFIX).partition(_SEPARATOR)
    return IntentCredential(id="", merchant=merchant, kind="publishable", digest="", last4="", intent=intent)
