"""Sealing with AES-256-GCM, HMAC-SHA256, and signing with ECDSA on P-256 over SHA-256, by label.

A sealed value is the key's name, a colon, a random nonce, the ciphertext and its tag. It names its key's
generation so that it stays readable when a newer one takes over.
"""

import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey

from gateway.core.settings import KeyFile, Keys, Mode, SettingsError
from gateway.keys.backend import NONCE_BYTES, TAG_BYTES, BrokenSeal, KeyBackend, Purpose
from gateway.keys.file import FileBackend
from gateway.keys.hsm import HsmBackend

GENERATION = 1  # the first, and the only one of a MAC key, whose results are stored and compared


class Keyring:
    """A missing key raises SettingsError, and an HSM that cannot be used raises Unavailable."""

    def __init__(self, backend: KeyBackend) -> None:
        self._backend = backend
        self.sealing_generation = GENERATION

    def prefix(self, label: str) -> bytes:
        """The prefix of values that are sealed under the current generation."""
        return f"{label}.{self.sealing_generation}:".encode()

    def seal(self, label: str, plaintext: bytes, context: bytes) -> bytes:
        """`context` says what the value is for. It is not stored, and unsealing needs the same."""
        name, nonce = f"{label}.{self.sealing_generation}", os.urandom(NONCE_BYTES)
        return b"%b:%b%b" % (name.encode(), nonce, self._backend.encrypt(name, nonce, plaintext, context))

    def unseal(self, label: str, sealed: bytes, context: bytes) -> bytes:
        written_name, _, rest = sealed.partition(b":")
        name = _key_name(label, written_name)
        if name is None or len(rest) < NONCE_BYTES + TAG_BYTES:
            raise BrokenSeal(f"the value was not sealed under {label}")
        return self._backend.decrypt(name, rest[:NONCE_BYTES], rest[NONCE_BYTES:], context)

    def mac(self, label: str, data: bytes) -> bytes:
        return self._backend.mac(f"{label}.{GENERATION}", data)

    def sign(self, label: str, data: bytes) -> bytes:
        return self._backend.sign(f"{label}.{GENERATION}", data)

    def public_key(self, label: str) -> EllipticCurvePublicKey:
        return self._backend.public_key(f"{label}.{GENERATION}")

    def check(self, labels: Mapping[str, Purpose]) -> None:
        """Uses each key once, for start-up and readiness."""
        for label, purpose in labels.items():
            if purpose == "seal":
                self._check_sealing(label)
            else:
                (self.mac if purpose == "mac" else self.sign)(label, b"check")

    def _check_sealing(self, label: str) -> None:
        """Some HSMs choose a nonce of their own in place of ours. All that they sealed would be lost."""
        try:
            self.unseal(label, self.seal(label, b"check", b"check"), b"check")
        except BrokenSeal:
            raise SettingsError(f"{label} cannot open what it seals. Have the HSM take its caller's nonce.") from None


@lru_cache(maxsize=64)
def _key_name(label: str, written: bytes) -> str | None:
    sealed_under, _, generation = written.rpartition(b".")
    return written.decode() if sealed_under == label.encode() and generation.isdigit() else None


def open_keyring(keys: Keys, mode: Mode) -> Keyring:
    return Keyring(_open_backend(keys, mode))


def create_keys(keys: Keys, mode: Mode, labels: Mapping[str, Purpose], generation: int = GENERATION) -> list[str]:
    """Makes the keys that are missing and returns their labels. It never replaces one."""
    created = _open_backend(keys, mode).create({f"{label}.{generation}": purpose for label, purpose in labels.items()})
    return [name.rpartition(".")[0] for name in created]


def _open_backend(keys: Keys, mode: Mode) -> KeyBackend:
    if not isinstance(keys, KeyFile):
        return HsmBackend(keys, refuse_extractable=mode == "live")
    if mode == "live":
        raise SettingsError('Live mode refuses a key file. Keep the keys in an HSM, with type = "pkcs11".')
    return FileBackend(Path(keys.path))
