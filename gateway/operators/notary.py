"""Signs rows with the approvals key, and refuses any row that it did not sign.

It signs an operator's roles, credential and enrolment when dual control creates them, and a proposal once it has
verified the proposer's. So a row that was written straight into the database cannot lead to an approval.
"""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from gateway.core.clock import real_ms
from gateway.core.errors import Refusal
from gateway.core.settings import Approvals, Keys, Pkcs11, Settings, SettingsError, required
from gateway.operators import signatures
from gateway.operators.operator import Operator
from gateway.operators.signatures import PublicKeys, statement
from gateway.storage.connection import Connection

if TYPE_CHECKING:
    from gateway.keys import Keyring, Purpose

_ROLES = "SELECT roles, signature FROM operators WHERE name = $1 AND NOT removed"
_CREDENTIAL = "SELECT signature FROM operator_credentials WHERE digest = $1 AND operator = $2 AND NOT revoked"


def key_labels(approvals: Approvals) -> dict[str, "Purpose"]:
    return {f"approvals-{approvals.generation}": "sign"}


def roles_statement(name: str, roles: list[str] | tuple[str, ...]) -> bytes:
    return statement("roles", name, *roles)


def credential_statement(name: str, digest: str) -> bytes:
    return statement("credential", name, digest)


class Notary:
    """Opens no key until it is used. Verifying needs only the public keys, and signing needs `keys` too."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @cached_property
    def public_keys(self) -> PublicKeys:
        return signatures.read_public_keys(Path(self._section.public_keys))

    def sign(self, signed: bytes) -> str:
        key = self._keyring.public_key(self._label)
        if signatures.fingerprint(key) not in self.public_keys:
            raise SettingsError(f"{self._section.public_keys} lacks the key {self._label}. Run `tillgate keys init`.")
        return signatures.encode_signature(key, self._keyring.sign(self._label, signed))

    def require_signature(self, what: str, signature: str, signed: bytes) -> None:
        if error := signatures.signature_error(signature, signed, self.public_keys):
            raise Refusal(None, f"{what} cannot be trusted: {error}. Run `tillgate audit`.", status=403)

    async def verify_credential(self, connection: Connection, operator: Operator) -> None:
        """Refuses unless the credential that this operator presented was signed for them."""
        signature = await connection.fetchval(_CREDENTIAL, operator.credential, operator.name)
        if signature is None:
            raise Refusal(None, "This operator credential has just been revoked.", status=401)
        signed = credential_statement(operator.name, operator.credential)
        self.require_signature(f"This credential of {operator.name}", signature, signed)

    async def require_role(self, connection: Connection, name: str, role: str) -> None:
        roles, signature = await connection.fetchrow(_ROLES, name) or ((), None)
        if signature is not None:
            self.require_signature(f"The list of {name}'s roles", signature, roles_statement(name, roles))
        Operator(name, tuple(roles)).require(role)

    def now_ms(self, stores_time_ms: int) -> int:
        """Live business time is real time, whatever has been written to the store's clock."""
        return real_ms() if self.settings.mode == "live" else stores_time_ms

    def mark_founder_created(self, number: int) -> None:
        """Records it in the HSM, so that emptying the table of operators does not allow new founders."""
        from gateway.keys import create_keys

        label = f"founder-{number}"
        if isinstance(self._keys, Pkcs11) and not create_keys(self._keys, self.settings.mode, {label: "mac"}):
            raise Refusal(None, f"The HSM token has the mark {label}, so that operator has been made once already.")

    def publish(self) -> None:
        signatures.publish_key(Path(self._section.public_keys), self._keyring.public_key(self._label))

    @property
    def _section(self) -> Approvals:
        return required(self.settings.approvals, "approvals")

    @property
    def _label(self) -> str:
        return next(iter(key_labels(self._section)))

    @property
    def _keys(self) -> Keys:
        if self._section.keys is None:
            raise SettingsError("This needs `keys` in [approvals]. Run it on the host that signs approvals.")
        return self._section.keys

    @cached_property
    def _keyring(self) -> "Keyring":
        from gateway.keys import open_keyring  # slow to import, and few commands sign

        return open_keyring(self._keys, self.settings.mode)
