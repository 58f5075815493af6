"""The interface of a key backend: a file or an HSM. A key's name is its label and generation, as in `cards.1`."""

from collections.abc import Mapping
from typing import Literal, Protocol

from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey

from gateway.core.settings import SettingsError

Purpose = Literal["seal", "mac", "sign"]

KEY_BITS = 256
NONCE_BYTES = 12
TAG_BYTES = 16


class BrokenSeal(Exception):
    """A ciphertext was altered, or was sealed under another key or for another context."""


class KeyBackend(Protocol):
    def create(self, purposes: Mapping[str, Purpose]) -> list[str]:
        """Makes those of the named keys that do not exist, and returns their names."""

    def encrypt(self, name: str, nonce: bytes, plaintext: bytes, context: bytes) -> bytes: ...

    def decrypt(self, name: str, nonce: bytes, ciphertext: bytes, context: bytes) -> bytes: ...

    def mac(self, name: str, data: bytes) -> bytes: ...

    def sign(self, name: str, data: bytes) -> bytes:
        """ECDSA's r and s, 32 bytes each."""

    def public_key(self, name: str) -> EllipticCurvePublicKey: ...


def missing_key(name: str, purpose: Purpose, location: str) -> SettingsError:
    return SettingsError(f"There is no {purpose} key {name} in {location}. Run `tillgate keys init`.")
