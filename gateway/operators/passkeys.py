"""Operators' passkeys, and the one-time links that enrol them.

A link is issued only against an operator's own credential, so nobody can enrol a passkey in another's name.
"""

from msgspec import Struct

from gateway.core.errors import Refusal, no_such
from gateway.merchants.credentials import digest_of
from gateway.operators import audit_trail
from gateway.operators.notary import Notary
from gateway.operators.operator import Operator, lock_operators, new_secret
from gateway.operators.signatures import statement
from gateway.storage.connection import Connection
from gateway.storage.database import Database

LINK_LIFETIME_MS = 15 * 60_000  # from one's own terminal to one's own browser

_JOIN_OPERATOR = """
JOIN operator_credentials c ON c.digest = credential AND NOT c.revoked
JOIN operators o ON o.name = c.operator AND NOT o.removed
"""
_COLUMNS = "id, name, credential, public_key, sign_count, made_ms, used_ms, p.signature"
_LINK = f"SELECT name, credential, expires_ms, l.signature FROM passkey_links l {_JOIN_OPERATOR} WHERE l.digest = $1"
_BY_ID = f"SELECT {_COLUMNS} FROM passkeys p {_JOIN_OPERATOR} WHERE NOT p.revoked AND id = $1"
_BY_OPERATOR = f"""
SELECT {_COLUMNS} FROM passkeys p {_JOIN_OPERATOR} WHERE NOT p.revoked AND name = coalesce($1, name) ORDER BY made_ms
"""
_NEW_LINK = """
INSERT INTO passkey_links VALUES ($1, $2, $3, $4)
ON CONFLICT (credential) DO UPDATE SET digest = $2, expires_ms = $3, signature = $4
"""
_ADD = "INSERT INTO passkeys VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING RETURNING true"
_LINK_UNUSABLE = "This link is used or expired. Get another with `tillgate operators link`."


class Passkey(Struct, frozen=True):
    id: str
    operator: str
    credential: str
    public_key: bytes
    sign_count: int
    made_ms: int
    used_ms: int
    signature: str

    @property
    def statement(self) -> bytes:
        return _passkey_statement(self.operator, self.credential, self.id, self.public_key)


async def issue_link(control: Database, signer: Notary, operator: Operator, public_url: str, expires_ms: int) -> str:
    """Replaces any earlier link. The secret is in the URL's fragment, so it reaches no proxy's log."""
    secret = new_secret("link")
    row = (operator.credential, digest_of(secret), expires_ms)
    async with control.transaction() as connection:
        await signer.verify_credential(connection, operator)
        await connection.execute(_NEW_LINK, *row, signer.sign(statement("passkey link", operator.name, *row)))
        await audit_trail.record(operator, connection, "passkey.link", operator.name, {})
    return f"{public_url}/enrol#{secret}"


async def operator_of_link(connection: Connection, signer: Notary, secret: str, now_ms: int) -> Operator:
    """Refuses a link that is used, expired or forged."""
    row = await connection.fetchrow(_LINK, digest := digest_of(secret))
    if row is None or now_ms >= row["expires_ms"]:
        raise Refusal(None, _LINK_UNUSABLE, status=403)
    name, credential, expires_ms, signature = row
    signer.require_signature("This link", signature, statement("passkey link", name, credential, digest, expires_ms))
    return Operator(name, (), credential)


async def enrol(
    control: Database, signer: Notary, secret: str, passkey_id: str, public_key: bytes, now_ms: int
) -> None:
    async with control.transaction() as connection:
        await lock_operators(connection)
        operator = await operator_of_link(connection, signer, secret, now_ms)
        signature = signer.sign(_passkey_statement(operator.name, operator.credential, passkey_id, public_key))
        row = (passkey_id, operator.credential, public_key, digest_of(secret), signature, now_ms)
        if not await connection.fetchval(_ADD, *row):
            raise Refusal(None, _LINK_UNUSABLE, status=403)
        await connection.execute("DELETE FROM passkey_links WHERE credential = $1", operator.credential)
        await audit_trail.record(operator, connection, "passkey.enrol", operator.name, {"passkey": passkey_id})


async def verified_passkey(control: Database, signer: Notary, passkey_id: str) -> Passkey:
    if not (rows := await control.fetch(_BY_ID, passkey_id)):
        raise Refusal(None, "This passkey is unknown here, or it or its operator's credential was revoked.", status=403)
    passkey = Passkey(*rows[0])
    signer.require_signature("This passkey", passkey.signature, passkey.statement)
    return passkey


async def list_passkeys(control: Database, name: str | None = None) -> list[Passkey]:
    """The passkeys that still work, of one operator or of all."""
    rows = await control.fetch(_BY_OPERATOR, name)
    return [Passkey(*row) for row in rows]


async def revoke(control: Database, operator: Operator, passkey_id: str) -> None:
    """Revokes one of the operator's own passkeys, which ends its sessions."""
    sql = "UPDATE passkeys SET revoked = true WHERE id = $1 AND credential = $2 AND NOT revoked RETURNING true"
    async with control.transaction() as connection:
        if not await connection.fetchval(sql, passkey_id, operator.credential):
            raise no_such("passkey", passkey_id)
        await audit_trail.record(operator, connection, "passkey.revoke", operator.name, {"passkey": passkey_id})


def _passkey_statement(name: str, credential: str, passkey_id: str, public_key: bytes) -> bytes:
    return statement("passkey", name, credential, passkey_id, public_key.hex())
