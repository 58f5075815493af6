"""Keys in a JSON file that only its owner can read. For sandbox mode."""

import fcntl
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC
from msgspec import Meta, Struct

from gateway.core.settings import SettingsError
from gateway.keys.backend import KEY_BITS, BrokenSeal, Purpose, missing_key


class _Key(Struct, frozen=True):
    purpose: Purpose
    secret: Annotated[bytes, Meta(min_length=KEY_BITS // 8, max_length=KEY_BITS // 8)]


class FileBackend:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._keys = self._read()
        self._ciphers: dict[str, AESGCM] = {}
        self._macs: dict[str, HMAC] = {}

    def create(self, purposes: Mapping[str, Purpose]) -> list[str]:
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder = os.open(self._path.parent, os.O_RDONLY)
            try:
                fcntl.flock(folder, fcntl.LOCK_EX)  # or the second of two writers would drop the first one's keys
                keys = self._read()
                created = {
                    name: _Key(use, os.urandom(KEY_BITS // 8)) for name, use in purposes.items() if name not in keys
                }
                if created:
                    self._replace(keys | created)
                    os.fsync(folder)
            finally:
                os.close(folder)
        except OSError as error:
            raise SettingsError(f"Cannot write the key file {self._path}: {error.strerror}.") from None
        return list(created)

    def encrypt(self, name: str, nonce: bytes, plaintext: bytes, context: bytes) -> bytes:
        return self._cipher(name).encrypt(nonce, plaintext, context)

    def decrypt(self, name: str, nonce: bytes, ciphertext: bytes, context: bytes) -> bytes:
        try:
            return self._cipher(name).decrypt(nonce, ciphertext, context)
        except InvalidTag:
            raise BrokenSeal(f"{name} does not open the value") from None

    def mac(self, name: str, data: bytes) -> bytes:
        if name not in self._macs:  # setting a key up costs more than using it
            self._macs[name] = HMAC(self._secret(name, "mac"), SHA256())
        mac = self._macs[name].copy()
        mac.update(data)
        return mac.finalize()

    def sign(self, name: str, data: bytes) -> bytes:
        r, s = decode_dss_signature(self._private_key(name).sign(data, ec.ECDSA(SHA256())))
        return r.to_bytes(KEY_BITS // 8) + s.to_bytes(KEY_BITS // 8)

    def public_key(self, name: str) -> ec.EllipticCurvePublicKey:
        return self._private_key(name).public_key()

    def _private_key(self, name: str) -> ec.EllipticCurvePrivateKey:
        return ec.derive_private_key(int.from_bytes(self._secret(name, "sign")), ec.SECP256R1())

    def _cipher(self, name: str) -> AESGCM:
        if name not in self._ciphers:
            self._ciphers[name] = AESGCM(self._secret(name, "seal"))
        return self._ciphers[name]

    def _secret(self, name: str, purpose: Purpose) -> bytes:
        if name not in self._keys:
            self._keys = self._read()
        key = self._keys.get(name)
        if key is None or key.purpose != purpose:
            raise missing_key(name, purpose, str(self._path))
        return key.secret

    def _read(self) -> dict[str, _Key]:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=dict[str, _Key])
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise SettingsError(f"Cannot read the key file {self._path}: {error.strerror}.") from None
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise SettingsError(f"{self._path} is damaged or is not a key file. Restore it from a backup.") from None

    def _replace(self, keys: dict[str, _Key]) -> None:
        with tempfile.NamedTemporaryFile(dir=self._path.parent, delete=False) as draft:  # its mode is 0600
            draft.write(msgspec.json.format(msgspec.json.encode(keys)))
            draft.flush()
            os.fsync(draft.fileno())
        Path(draft.name).replace(self._path)
