"""`audit` verifies the signature on each row that could still lead to an approval, and on each approval."""

from collections.abc import AsyncIterator

from gateway.core.findings import Finding
from gateway.operators import passkeys
from gateway.operators.notary import credential_statement, roles_statement
from gateway.operators.operator import OperatorRole
from gateway.operators.proposals import list_proposals
from gateway.operators.signatures import PublicKeys, approval_error, signature_error
from gateway.storage.database import Database

_SIGNED_ROLES = (OperatorRole.ADMIN, OperatorRole.FINANCE)  # every proposal that needs one of these is signed


async def rows_are_signed(control: Database, keys: PublicKeys) -> AsyncIterator[Finding]:
    for name, roles, signature in await control.fetch("SELECT name, roles, signature FROM operators WHERE NOT removed"):
        if error := signature_error(signature, roles_statement(name, roles), keys):
            yield Finding("forged_row", name, f"this operator's list of roles: {error}")
    credentials = "SELECT operator, digest, signature FROM operator_credentials WHERE NOT revoked"
    for name, digest, signature in await control.fetch(credentials):
        if error := signature_error(signature, credential_statement(name, digest), keys):
            yield Finding("forged_row", name, f"a credential of this operator: {error}")
    for passkey in await passkeys.list_passkeys(control):
        if error := signature_error(passkey.signature, passkey.statement, keys):
            yield Finding("forged_row", passkey.operator, f"a passkey of this operator: {error}")
    for each in await list_proposals(control, pending_only=False):
        if each.status in ("pending", "approved") and (each.signature or each.role in _SIGNED_ROLES):
            if error := signature_error(each.signature, each.statement, keys):
                yield Finding("forged_row", each.id, f"this proposal: {error}")
            elif each.status == "approved" and (error := approval_error(each.approval, keys, each.signed_ms)):
                yield Finding("forged_row", each.id, f"this proposal's approval: {error}")
