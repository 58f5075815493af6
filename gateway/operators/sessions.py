"""Console sessions. Each is signed, and every request checks that its passkey and its operator are still valid."""

from msgspec import Struct

from gateway.core.errors import Refusal
from gateway.merchants.credentials import digest_of
from gateway.operators import audit_trail
from gateway.operators.notary import Notary, roles_statement
from gateway.operators.operator import Operator, new_secret
from gateway.operators.passkeys import Passkey
from gateway.operators.signatures import signature_error, statement
from gateway.storage.database import Database

LIFETIME_MS = 8 * 3_600_000  # a shift
IDLE_MS = 30 * 60_000  # an unattended browser

_OPEN = "INSERT INTO sessions VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING RETURNING true"
_USED = "UPDATE passkeys SET used_ms = $2, sign_count = greatest(sign_count, $3) WHERE id = $1 AND NOT revoked"
_RESUME = """
UPDATE sessions s SET seen_ms = $2 FROM passkeys p, operator_credentials c, operators o
WHERE s.digest = $1 AND NOT ended AND $2 < expires_ms AND $3 < seen_ms
  AND p.id = passkey AND NOT p.revoked AND c.digest = credential AND NOT c.revoked AND name = operator AND NOT removed
RETURNING name, roles, credential, passkey, expires_ms, s.signature, o.signature
"""


class Session(Struct, frozen=True):
    digest: str
    operator: Operator
    passkey: str


async def begin(
    control: Database, signer: Notary, passkey: Passkey, challenge: str, sign_count: int, now_ms: int
) -> str:
    """For a verified passkey that has just answered `challenge`. Returns the session's secret."""
    secret, expires_ms = new_secret("session"), now_ms + LIFETIME_MS
    digest, operator = digest_of(secret), Operator(passkey.operator, (), passkey.credential)
    async with control.transaction() as connection:
        await signer.verify_credential(connection, operator)
        signature = signer.sign(_statement(operator, passkey.id, digest, expires_ms))
        if not await connection.fetchval(_OPEN, digest, passkey.id, challenge, expires_ms, signature, now_ms):
            raise Refusal(None, "That answer has been used already. Try again.", status=403)
        await connection.execute(_USED, passkey.id, now_ms, sign_count)
        await audit_trail.record(operator, connection, "session.begin", operator.name, {"passkey": passkey.id})
    return secret


async def resume(control: Database, signer: Notary, secret: str, now_ms: int) -> Session | None:
    digest = digest_of(secret)
    if not (rows := await control.fetch(_RESUME, digest, now_ms, now_ms - IDLE_MS)):
        return None
    name, roles, credential, passkey, expires_ms, signature, roles_signature = rows[0]
    operator = Operator(name, tuple(roles), credential)
    if signature_error(signature, _statement(operator, passkey, digest, expires_ms), signer.public_keys):
        return None
    signer.require_signature(f"The list of {name}'s roles", roles_signature, roles_statement(name, roles))
    return Session(digest, operator, passkey)


async def end(control: Database, session: Session) -> None:
    async with control.transaction() as connection:
        await connection.execute("UPDATE sessions SET ended = true WHERE digest = $1 AND NOT ended", session.digest)
        await audit_trail.record(session.operator, connection, "session.end", session.operator.name, {})


def _statement(operator: Operator, passkey: str, digest: str, expires_ms: int) -> bytes:
    return statement("session", operator.name, operator.credential, passkey, digest, expires_ms)
