"""Seals (encrypts and authenticates) the identifiers and search terms in URLs, and forms' and passkeys' tokens."""

import base64
import hmac
from typing import TypeVar

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from gateway.core.errors import Refusal

T = TypeVar("T")


class Sealer:
    """AES-SIV is deterministic, so a URL can be bookmarked or passed to a colleague."""

    def __init__(self, secret: str) -> None:
        self._cipher = AESSIV(hmac.digest(secret.encode(), b"seals", "sha512"))

    def seal(self, purpose: str, value: object) -> str:
        sealed = self._cipher.encrypt(msgspec.json.encode(value), [purpose.encode()])
        return base64.b32encode(sealed).decode().rstrip("=").lower()

    def unseal(self, purpose: str, sealed: str, shape: type[T]) -> T:
        try:
            raw = base64.b32decode(sealed.upper() + "=" * (-len(sealed) % 8))
            return msgspec.json.decode(self._cipher.decrypt(raw, [purpose.encode()]), type=shape)
        except (ValueError, InvalidTag):
            raise Refusal(None, "This address is cut short, or is another console's.", status=404) from None
