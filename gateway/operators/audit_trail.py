"""The audit trail: who did what. An entry is written in the transaction of the change that it describes."""

from collections.abc import AsyncIterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from gateway.core.errors import Refusal
from gateway.operators.operator import Operator
from gateway.storage.connection import Connection
from gateway.storage.database import Database
from gateway.storage.restores.losses import StoreClosed, open_losses
from hotpath import holds_card_number

MAX_REASON_CHARS = 500
PAGE_ENTRIES = 1_000
REOPENING = "store.reopening"  # the kind of proposal

# Prefixes of the actions that a closed control store allows: reading, recovering, and revoking a right.
_ALLOWED_WHILE_CLOSED = (
    *("read.", "session.", "elevation.", "console.refused", "store.", "books.restored"),
    *("key.revoke", "operator.revoke", "operator.remove", "passkey.revoke", "proposal.reject"),
)

_OLDEST_FIRST = """
SELECT row_to_json(t) FROM audit_trail t
WHERE position > $1 AND at_ms >= $2 AND coalesce(operator, '') = coalesce($3, operator, '')
  AND subject = coalesce($4, subject) AND starts_with(action, $5)
ORDER BY position LIMIT $6
"""
# With a plain `=`, the planner may scan the whole trail by position. `= ANY` makes it use the first filter's index.
_BEFORE = "SELECT row_to_json(t) FROM audit_trail t WHERE position < $1"
_NEWEST = f"{_BEFORE} ORDER BY position DESC LIMIT $2"
_NEWEST_BY_SUBJECT = f"{_BEFORE} AND subject = ANY(ARRAY[$3::text]) ORDER BY subject DESC, position DESC LIMIT $2"
_NEWEST_BY_OPERATOR = f"{_BEFORE} AND operator = ANY(ARRAY[$3::text]) ORDER BY operator DESC, position DESC LIMIT $2"
_NEWEST_BY_BOTH = f"""
{_BEFORE} AND subject = ANY(ARRAY[$3::text]) AND operator = ANY(ARRAY[$4::text])
ORDER BY subject DESC, position DESC LIMIT $2
"""


class AuditEntry(Struct, frozen=True):
    position: int
    at_ms: int
    operator: str | None
    action: str
    subject: str
    detail: dict[str, Any]


def clean_reason(reason: str) -> str:
    """The trail is append-only, so free text is checked for card numbers and secrets before it is written."""
    reason = " ".join(reason.split())
    if len(reason) > MAX_REASON_CHARS or not reason.isprintable() or holds_card_number(reason) or "_secret_" in reason:
        message = f"A reason is up to {MAX_REASON_CHARS} printable characters, with no card number or secret."
        raise Refusal(None, message)
    return reason


async def record(
    operator: Operator | None, connection: Connection, action: str, subject: str, detail: Mapping[str, object]
) -> None:
    """Every change writes an entry, so this is also where a closed control store refuses changes."""
    if (
        not action.startswith(_ALLOWED_WHILE_CLOSED)
        and detail.get("kind") != REOPENING
        and await open_losses(connection)
    ):
        raise Refusal(None, f"{StoreClosed('control')}.", status=503)
    await connection.execute(
        "INSERT INTO audit_trail (operator, action, subject, detail) VALUES ($1, $2, $3, $4)",
        operator.name if operator else None,
        action,
        subject,
        detail,
    )


async def read_entries(
    control: Database, *, since_ms: int = 0, operator: str | None = None, subject: str | None = None, action: str = ""
) -> AsyncIterator[AuditEntry]:
    """Oldest first. `action` may be just the start of one, such as `routing`."""
    after = 0
    while rows := await control.fetch(_OLDEST_FIRST, after, since_ms, operator, subject, action, PAGE_ENTRIES):
        for (body,) in rows:
            entry = msgspec.json.decode(body, type=AuditEntry)
            after = entry.position
            yield entry


async def page_of_entries(
    control: Database, before: int, limit: int, operator: str = "", subject: str = ""
) -> list[AuditEntry]:
    """Newest first, from just before the position `before`."""
    if subject and operator:
        rows = await control.fetch(_NEWEST_BY_BOTH, before, limit, subject, operator)
    elif subject:
        rows = await control.fetch(_NEWEST_BY_SUBJECT, before, limit, subject)
    elif operator:
        rows = await control.fetch(_NEWEST_BY_OPERATOR, before, limit, operator)
    else:
        rows = await control.fetch(_NEWEST, before, limit)
    return [msgspec.json.decode(body, type=AuditEntry) for (body,) in rows]
