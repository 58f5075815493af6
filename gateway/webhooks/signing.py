"""An endpoint's secrets: those that sign its posts, which are derived and never stored, and its sealed credentials."""

import hmac
from collections.abc import Mapping
from typing import Literal

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from gateway.core.logs import log
from gateway.keys.keyring import Keyring
from gateway.webhooks.objects import Endpoint

KEY_LABELS: Mapping[str, Literal["seal", "mac"]] = {"webhook-secrets": "mac"}

_LETTERS = str.maketrans("0123456789", "GHIJKLMNOP")  # no run of digits, which could pass for a card number


class SigningSecrets:
    def __init__(self, keyring: Keyring) -> None:
        # Derived once, so that no delivery waits for the HSM.
        self._key = keyring.mac("webhook-secrets", b"working key")
        self.key_id = self._derive("key id")[:12]
        self._cipher = AESSIV(hmac.digest(self._key, b"credentials", "sha512"))

    def secret(self, endpoint_id: str, generation: int) -> str:
        return f"whsec_{self._derive(f'{endpoint_id} {generation}')[:48]}"

    def header(self, endpoint: Endpoint, body: bytes, real_s: int, now_ms: int) -> str:
        """One signature for the present secret, and one for each older secret whose overlap has not ended."""
        generations = [endpoint.generation, *(old.generation for old in endpoint.old_secrets if now_ms < old.until_ms)]
        signed = b"%d.%b" % (real_s, body)
        digests = (hmac.digest(self.secret(endpoint.id, each).encode(), signed, "sha256") for each in generations)
        return f"t={real_s}," + ",".join(f"v1={digest.hex()}" for digest in digests)

    def seal(self, endpoint_id: str, credentials: bytes | None) -> bytes | None:
        """AES-SIV is deterministic, so registering the same credentials again is no change."""
        return credentials and self._cipher.encrypt(credentials, [endpoint_id.encode()])

    def blind(self, digest: bytes) -> bytes:
        """For a stored digest of credentials, against which anybody could otherwise test guesses."""
        return hmac.digest(self._key, b"digest " + digest, "sha256")[: len(digest)]

    def credentials_of(self, endpoint: Endpoint) -> bytes | None:
        """Those sealed under a key that was since lost are left out, and the merchant sees the posts refused."""
        try:
            return endpoint.credentials and self._cipher.decrypt(endpoint.credentials, [endpoint.id.encode()])
        except InvalidTag:
            log.error("an endpoint's credentials cannot be opened: have its URL set again", endpoint=endpoint.id)
            return None

    def _derive(self, name: str) -> str:
        return hmac.digest(self._key, name.encode(), "sha256").hex().translate(_LETTERS)
