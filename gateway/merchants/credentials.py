"""Merchants' API keys: their format, scopes and expiry. Only a key's hash is ever stored."""

import hashlib
import secrets
import string
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from gateway.core.errors import Refusal, UsageError
from gateway.core.settings import Mode

KeyKind = Literal["secret", "publishable"]

RESOURCES = (
    *("payment_intents", "setup_intents", "charges", "refunds", "disputes", "customers", "payment_methods"),
    *("accounts", "balance", "balance_transactions", "payouts"),
    *("checkout_sessions", "products", "prices"),
    *("events", "webhook_endpoints", "webhook_attempts"),
)
CARD_ENTRY_SCOPE = "payment_methods:write"  # a publishable key's only scope: it may enter a card with no intent
KEY_CHARS = 38  # after the cohort. 226 random bits, which is why a fast hash is enough

_MODE_WORDS: dict[Mode, str] = {"sandbox": "test", "live": "live"}


class Credential(Struct, frozen=True):
    id: str
    merchant: str
    kind: KeyKind
    digest: str
    last4: str
    scopes: frozenset[str] | None = None  # they narrow a secret key, and add to what a publishable one can do
    expires_ms: int | None = None
    revoked: bool = False

    def works_at(self, now_ms: int) -> bool:
        return not self.revoked and (self.expires_ms is None or now_ms < self.expires_ms)

    def allows(self, resource: str, *, write: bool) -> bool:
        scopes = self.scopes if self.kind == "secret" else None
        return scopes is None or f"{resource}:write" in scopes or (not write and f"{resource}:read" in scopes)

    def require(self, resource: str, *, write: bool) -> None:
        if not self.allows(resource, write=write):
            needed = f"{resource}:{'write' if write else 'read'}"
            raise Refusal("permission_denied", f"This key does not have the {needed} scope.", status=403)

    def require_card_entry(self) -> None:
        if CARD_ENTRY_SCOPE not in (self.scopes or ()):
            message = (
                f"Entering a card with no intent's client_secret needs the {CARD_ENTRY_SCOPE} scope on the publishable "
                f"key. The gateway's operator grants it with `tillgate merchants keys grant KEY {CARD_ENTRY_SCOPE}`."
            )
            raise Refusal("permission_denied", message, param="client_secret", status=403)

    def require_intent(self, intent_id: str) -> None:
        """A merchant's own key is good for each of its intents."""


class IntentCredential(Credential, frozen=True, kw_only=True):
    """A publishable key that is derived for one intent, and never stored."""

    intent: str

    def require_intent(self, intent_id: str) -> None:
        if intent_id != self.intent:
            raise Refusal("permission_denied", "This key is good only for its own Checkout Session.", status=403)


def cohort_of(merchant: str) -> str:
    """From 00 to 99. All of a merchant's keys begin with it, so a proxy can pick 1% of merchants with no look-up."""
    return f"{int(digest_of(merchant), 16) % 100:02}"


def new_key(kind: KeyKind, mode: Mode, merchant: str) -> str:
    body = "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(KEY_CHARS))
    return f"{kind[0]}k_{_MODE_WORDS[mode]}_{cohort_of(merchant)}{body}"


def digest_of(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def check_mode(key: str, mode: Mode) -> None:
    for other, word in _MODE_WORDS.items():
        if other != mode and key.startswith((f"sk_{word}_", f"pk_{word}_")):
            raise Refusal(None, f"This is a {other} key, and this installation is in {mode} mode.", status=401)


def parse_scopes(given: Iterable[str]) -> list[str]:
    scopes = sorted({scope.strip().lower() for text in given for scope in text.split(",")})
    for scope in scopes:
        resource, _, access = scope.partition(":")
        if resource not in RESOURCES or access not in ("read", "write"):
            raise UsageError(
                f"{scope!r} is not a scope. Give RESOURCE:read or RESOURCE:write, "
                f"where RESOURCE is one of {', '.join(RESOURCES)}."
            )
    return scopes
