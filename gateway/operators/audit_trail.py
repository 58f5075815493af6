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

# How the actions begin that a closed control store allows: looking, recovering, and taking a right away.
_ALLOWED_WHILE_CLOSED = (
    *("read.", "session.", "elevation.", "console.refused", "store.", "books.restored"),
    *("key.revoke", "operator.revoke", "operator.remove", "passkey.revoke", "proposal.reject"),
)

_PAGE = """
SELECT row_to_json(t) FROM audit_trail t
WHERE position > $1 AND at_ms >= $2 AND coalesce(operator, '') = coalesce($3, operator, '')
  AND subject = coalesce($4, subject) AND starts_with(action, $5)
ORDER BY position LIMIT $6
"""


class AuditEntry(Struct, frozen=True):
    position: int
    at_ms: int
    operator: str | None
    action: str
    subject: str
    detail: dict[str, Any]


def clean_reason(reason: str) -> str:
    """Nothing can be taken out of the trail again, so free text is checked on its way in."""
    reason = " ".join(reason.split())
    if len(reason) > MAX_REASON_CHARS or not reason.isprintable() or holds_card_number(reason) or "_secret_" in reason:
        message = f"A reason is up to {MAX_REASON_CHARS} printable characters, with no card number or secret."
        raise Refusal(None, message)
    return reason


async def record(
    operator: Operator | None, connection: Connection, action: str, subject: str, detail: Mapping[str, object]
) -> None:
    """No change is made without its entry, so this is where a closed control store refuses one."""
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
    while rows := await control.fetch(_PAGE, after, since_ms, operator, subject, action, PAGE_ENTRIES):
        for (body,) in rows:
            entry = msgspec.json.decode(body, type=AuditEntry)
            after = entry.position
            yield entry


async def page_of_entries(
    control: Database, before: int, limit: int, operator: str = "", subject: str = ""
) -> list[AuditEntry]:
    """A page of those before a position."""
    given = {name: value for name, value in (("subject", subject), ("operator", operator)) if value}
    # With `=`, the planner may walk the whole trail by position. This way only the first filter's index has the order.
    filters = "".join(f" AND {name} = ANY(ARRAY[${number}::text])" for number, name in enumerate(given, 3))
    order = f"{next(iter(given))} DESC, position DESC" if given else "position DESC"
    sql = f"SELECT row_to_json(t) FROM audit_trail t WHERE position < $1{filters} ORDER BY {order} LIMIT $2"
    rows = await control.fetch(sql, before, limit, *given.values())
    return [msgspec.json.decode(body, type=AuditEntry) for (body,) in rows]
