"""Client secrets and return addresses, derived from an id with the api's key so that neither is ever stored."""

import hmac
from binascii import hexlify
from hashlib import blake2b

_LETTERS = bytes.maketrans(b"0123456789", b"GHIJKLMNOP")  # no run of digits, which could pass for a card number


class ClientSecrets:
    def __init__(self, key: bytes, public_url: str) -> None:
        self._keyed = blake2b(key=key, digest_size=16)
        self._public_url = public_url

    def secret_for(self, object_id: str) -> str:
        mac = self._keyed.copy()
        mac.update(object_id.encode())
        return f"{object_id}_secret_{hexlify(mac.digest()).translate(_LETTERS).decode()}"

    def owner_of(self, secret: str) -> str | None:
        """Returns the id that this secret belongs to, or None if the secret is not genuine."""
        object_id = secret.partition("_secret_")[0]
        return object_id if secret.isascii() and hmac.compare_digest(secret, self.secret_for(object_id)) else None

    def checkout_url(self, session_id: str) -> str:
        """A Checkout Session's page. It is signed, since it reveals the client secret."""
        return f"{self._public_url}/checkout/{self.secret_for(session_id)}"

    def return_url(self, attempt_id: str) -> str:
        """Where the provider sends the buyer after a challenge. It is signed, since it reveals the client secret."""
        return f"{self._public_url}/return/{self.secret_for(attempt_id)}"
