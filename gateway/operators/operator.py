"""An operator, the roles that one can hold, and the credential that proves who is acting."""

import re
import secrets
from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

from gateway.core.errors import Refusal
from gateway.merchants.credentials import digest_of
from gateway.storage.connection import Connection
from gateway.storage.database import Database
from gateway.storage.locks import Lock, lock_until_commit
from hotpath import holds_card_number

SECRET_BYTES = 24  # random enough that a fast hash will do

# ASCII in one case, so that no two names look alike in the trail.
_NAME = re.compile(r"[a-z][a-z0-9._@-]{0,63}")
_OPERATOR_OF_CREDENTIAL = """
SELECT name, roles FROM operator_credentials JOIN operators ON name = operator
WHERE digest = $1 AND NOT revoked AND NOT removed
  AND NOT EXISTS (SELECT FROM lost_runs WHERE approval IS NULL AND run NOT IN (SELECT run FROM recovered_losses))
"""


class OperatorRole(StrEnum):
    ADMIN = "admin"  # operators, and providers' credentials
    FINANCE = "finance"
    MERCHANTS = "merchants"  # merchants, their terms and their keys
    ROUTING = "routing"
    SUPPORT = "support"  # single payments, and providers' callbacks


class Operator(Struct, frozen=True):
    name: str
    roles: tuple[str, ...]
    credential: str = ""  # the digest of the credential that they presented

    def require(self, role: str) -> None:
        if role not in self.roles:
            raise Refusal("permission_denied", f"This needs the {role} role, which {self.name} lacks.", status=403)


def parse_name(given: str) -> str:
    name = given.strip().lower()
    if not _NAME.fullmatch(name) or holds_card_number(name) or "_secret_" in name:
        raise ValueError("An operator's name is up to 64 of a-z, 0-9 and . _ @ -, starting with a letter.")
    return name


def parse_roles(given: Iterable[str]) -> tuple[str, ...]:
    roles = sorted({role.strip().lower() for text in given for role in text.split(",")})
    if unknown := [role for role in roles if role not in tuple(OperatorRole)]:
        raise ValueError(f"{unknown[0]!r} is not a role. The roles are {', '.join(OperatorRole)}.")
    return tuple(roles)


def new_secret(purpose: str) -> str:
    return f"{purpose}_secret_{secrets.token_hex(SECRET_BYTES)}"  # logs and errors mask whatever follows `_secret_`


async def authenticate(control: Database, credential: str) -> Operator:
    rows = await control.fetch(_OPERATOR_OF_CREDENTIAL, digest_of(credential))
    if not rows:
        raise Refusal(None, "This operator credential is unknown here, or was revoked.", status=401)
    return Operator(rows[0]["name"], tuple(rows[0]["roles"]), digest_of(credential))


async def lock_operators(connection: Connection) -> None:
    """Operators' changes are rare, so they go one at a time, and none can race a removal or another approval."""
    await lock_until_commit(connection, Lock.OPERATOR_CHANGES)
