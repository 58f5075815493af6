"""Keys that are made and used inside an HSM, through PKCS#11. Each call blocks until the HSM answers.

python-pkcs11 starts the library with no locking, so a process must call it from one thread at a time. The library's
state does not survive a fork.
"""

import contextlib
import hashlib
import os
import time
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar

import pkcs11
from cryptography.hazmat.primitives.asymmetric.ec import SECP256R1, EllipticCurvePublicKey
from pkcs11 import Attribute, GCMParams, KeyType, Mechanism, MechanismFlag, ObjectClass, PKCS11Error

from gateway.core.errors import Unavailable
from gateway.core.settings import Pkcs11, SettingsError
from gateway.keys.backend import KEY_BITS, NONCE_BYTES, BrokenSeal, Purpose, missing_key

T = TypeVar("T")

LABEL_PREFIX = "tillgate."  # a token may hold other programs' keys too
BACKOFF_AFTER_FAULT_S = 1.0  # logging in again is slow, and it blocks the process
RECHECK_KEY_S = 1.0  # how long a session's copy of a key can outlast the stored key, or its right to be used so

_KEY_TYPES = {"seal": KeyType.AES, "mac": KeyType.GENERIC_SECRET, "sign": KeyType.EC}
_CAPABILITIES = {"seal": MechanismFlag.ENCRYPT | MechanismFlag.DECRYPT, "mac": MechanismFlag.SIGN}
_GENERATORS = {"seal": Mechanism.AES_KEY_GEN, "mac": Mechanism.GENERIC_SECRET_KEY_GEN}
_NON_EXTRACTABLE = {Attribute.PRIVATE: True, Attribute.SENSITIVE: True, Attribute.EXTRACTABLE: False}
_P256 = bytes.fromhex("06082a8648ce3d030107")  # the curve's identifier, in DER
_POINT_BYTES = 65  # some tokens wrap the point in DER, and some do not
_PIN_FAULTS = (pkcs11.PinIncorrect, pkcs11.PinInvalid, pkcs11.PinLenRange, pkcs11.PinExpired, pkcs11.PinLocked)


class _Pkcs11Library:
    """A vendor's library. Its logins and handles belong to the whole process, so every backend shares them."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._sessions: dict[str, Any] = {}
        self._refused: set[Pkcs11] = set()
        self._stale = False
        self.epoch = 0  # rises with each reset, after which an old handle may stand for another key

    def session(self, settings: Pkcs11) -> Any:
        if settings in self._refused:  # each further try would bring the token nearer to locking itself
            raise SettingsError(f"The HSM token {settings.token} refused the PIN. Correct `pin` and restart.")
        if settings.token not in self._sessions:
            library = pkcs11.lib(self._path)
            if self._stale:
                library.reinitialize()
                self._stale = False
            token = library.get_token(token_label=settings.token)
            try:
                self._sessions[settings.token] = token.open(rw=True, user_pin=settings.pin)
            except _PIN_FAULTS:
                self._refused.add(settings)
                return self.session(settings)
        return self._sessions[settings.token]

    def reset(self) -> None:
        self._sessions.clear()
        self._stale = True
        self.epoch += 1


_shared_library = cache(_Pkcs11Library)


def _generate(session: Any, label: str, purpose: Purpose) -> None:
    if purpose == "sign":
        session.generate_keypair(
            KeyType.EC,
            label=label,
            store=True,
            capabilities=MechanismFlag.SIGN | MechanismFlag.VERIFY,
            public_template={Attribute.EC_PARAMS: _P256, Attribute.PRIVATE: True},  # replacing it takes the PIN
            private_template=_NON_EXTRACTABLE,
        )
    else:
        session.generate_key(
            _KEY_TYPES[purpose],
            KEY_BITS,
            label=label,
            store=True,
            capabilities=_CAPABILITIES[purpose],
            mechanism=_GENERATORS[purpose],
            template=_NON_EXTRACTABLE,
        )


class HsmBackend:
    def __init__(self, settings: Pkcs11, *, refuse_extractable: bool) -> None:
        self._settings = settings
        self._refuse_extractable = refuse_extractable
        self._library = _shared_library(settings.module)
        self._keys: dict[tuple[str, KeyType], Any] = {}
        self._copies: dict[tuple[str, Purpose], Any] = {}
        self._verified_until: dict[tuple[str, str, Purpose], float] = {}
        self._epoch = -1
        self._backoff_until = 0.0
        try:
            self._with_retry(self._find_keys)
        except Unavailable as fault:
            if isinstance(fault.__cause__, pkcs11.NoSuchToken) or type(fault.__cause__) is PKCS11Error:
                raise SettingsError(f"Cannot open {fault}. Check `module` and `token`.") from None
            raise

    def create(self, purposes: Mapping[str, Purpose]) -> list[str]:
        created = []

        def generate() -> None:
            self._find_keys()
            for name, purpose in purposes.items():
                if (name, _KEY_TYPES[purpose]) not in self._keys:
                    _generate(self._library.session(self._settings), LABEL_PREFIX + name, purpose)
                    created.append(name)

        self._with_retry(generate)
        return created

    def encrypt(self, name: str, nonce: bytes, plaintext: bytes, context: bytes) -> bytes:
        return self._with_retry(lambda: self._gcm("encrypt", name, nonce, plaintext, context))

    def decrypt(self, name: str, nonce: bytes, ciphertext: bytes, context: bytes) -> bytes:
        def attempt() -> bytes:
            # Tokens differ on the error for a wrong tag, and some use the same one for faults of their own. So the
            # value is blamed only if it fails twice, and the key works after each time.
            for _ in range(2):
                try:
                    return self._gcm("decrypt", name, nonce, ciphertext, context)
                except PKCS11Error:
                    self._gcm("encrypt", name, os.urandom(NONCE_BYTES), b"check", b"check")
            raise BrokenSeal(f"{name} does not open the value")

        return self._with_retry(attempt)

    def mac(self, name: str, data: bytes) -> bytes:
        return self._with_retry(lambda: self._run_with_key("sign", name, "mac", data, Mechanism.SHA256_HMAC))

    def sign(self, name: str, data: bytes) -> bytes:
        digest = hashlib.sha256(data).digest()
        return self._with_retry(
            lambda: bytes(self._key_method("sign", name, "sign")(digest, mechanism=Mechanism.ECDSA))
        )

    def public_key(self, name: str) -> EllipticCurvePublicKey:
        def read_point() -> bytes:
            label = self._key(name, "sign").label
            public = self._library.session(self._settings).get_key(ObjectClass.PUBLIC_KEY, label=label)
            return bytes(public[Attribute.EC_POINT][-_POINT_BYTES:])

        return EllipticCurvePublicKey.from_encoded_point(SECP256R1(), self._with_retry(read_point))

    def _with_retry(self, work: Callable[[], T]) -> T:
        """Tries a second time on a new session, since an HSM that has restarted has forgotten the old one."""
        if time.monotonic() < self._backoff_until:
            raise Unavailable("the HSM failed a moment ago")
        try:
            return work()
        except PKCS11Error:
            self._library.reset()
        try:
            return work()
        except PKCS11Error as error:
            self._library.reset()
            self._backoff_until = time.monotonic() + BACKOFF_AFTER_FAULT_S
            raise Unavailable(f"the HSM token {self._settings.token}: {error!r}") from error

    def _gcm(self, action: str, name: str, nonce: bytes, data: bytes, context: bytes) -> bytes:
        return self._run_with_key(action, name, "seal", data, Mechanism.AES_GCM, GCMParams(nonce, context))

    def _run_with_key(
        self, action: str, name: str, purpose: Purpose, data: bytes, mechanism: Mechanism, parameter: object = None
    ) -> bytes:
        """Uses the stored key once every RECHECK_KEY_S, and otherwise its session copy.

        The copy is faster, since the token need not fetch it from storage each time.
        """
        use, now = (action, name, purpose), time.monotonic()
        is_verified = now < self._verified_until.get(use, 0) and self._epoch == self._library.epoch
        run = (
            getattr(self._session_copy(name, purpose), action)
            if is_verified
            else self._key_method(action, name, purpose)
        )
        result = bytes(run(data, mechanism=mechanism, mechanism_param=parameter))
        if not is_verified:
            self._verified_until[use] = now + RECHECK_KEY_S
        return result

    def _session_copy(self, name: str, purpose: Purpose) -> Any:
        """The copy is made inside the HSM, is no more extractable than the key, and ends with the session."""
        if (copy := self._copies.get((name, purpose))) is None:
            copy = key = self._key(name, purpose)
            with contextlib.suppress(PKCS11Error):  # a token may forbid copies
                copy = key.copy({Attribute.TOKEN: False, Attribute.LABEL: f"copy of {key.label}"})
            self._copies[name, purpose] = copy
        return copy

    def _key_method(self, action: str, name: str, purpose: Purpose) -> Any:
        """python-pkcs11 gives a key only the methods that its attributes allow."""
        if (method := getattr(self._key(name, purpose), action, None)) is None:
            raise SettingsError(f"The HSM does not let the key {LABEL_PREFIX}{name} {action}. Allow it, and restart.")
        return method

    def _key(self, name: str, purpose: Purpose) -> Any:
        wanted = name, _KEY_TYPES[purpose]
        if self._epoch != self._library.epoch or wanted not in self._keys:
            self._find_keys()
            if wanted not in self._keys:
                raise missing_key(name, purpose, f"the HSM token {self._settings.token}")
        return self._keys[wanted]

    def _find_keys(self) -> None:
        session = self._library.session(self._settings)
        found = {}
        classes = (ObjectClass.SECRET_KEY, ObjectClass.PRIVATE_KEY)
        for key in [key for each in classes for key in session.get_objects({Attribute.CLASS: each})]:
            if not key.label.startswith(LABEL_PREFIX):
                continue
            if self._refuse_extractable and (key[Attribute.EXTRACTABLE] or not key[Attribute.SENSITIVE]):
                raise SettingsError(
                    f"Live mode refuses the key {key.label}, which can be extracted from the HSM. "
                    "Use a token whose keys were made by `tillgate keys init`."
                )
            identity = key.label.removeprefix(LABEL_PREFIX), key.key_type
            if identity in found:  # two processes could each pick a different one
                raise SettingsError(f"The HSM has two keys labelled {key.label}. Remove the one that is not in use.")
            found[identity] = key
        if self._epoch != self._library.epoch or any(found.get(name) != key for name, key in self._keys.items()):
            self._copies.clear()  # one may be of a key that has been replaced
            self._verified_until.clear()
        self._keys, self._epoch = found, self._library.epoch
