"""Elevation lets an operator see payment data unmasked, for a named case and a limited time. Each read is audited."""

from collections.abc import Mapping

from msgspec import Struct

from gateway.core.errors import UsageError
from gateway.core.logs import scrub
from gateway.operators import audit_trail
from gateway.operators.operator import Operator
from gateway.storage.database import Database

DEFAULT_MS = 15 * 60_000  # one case
MAX_MS = 60 * 60_000
MIN_CASE_CHARS = 3
MAX_CASE_CHARS = 100  # a ticket's number or address

_ELEVATE = """
INSERT INTO elevations VALUES ($1, $2, $3) ON CONFLICT (holder) DO UPDATE SET case_reference = $2, expires_ms = $3
"""
_CURRENT = "SELECT case_reference, expires_ms FROM elevations WHERE holder = $1 AND $2 < expires_ms"


class Elevation(Struct, frozen=True):
    case: str
    expires_ms: int  # real time


def clean_case(case: str) -> str:
    if not MIN_CASE_CHARS <= len(case := audit_trail.clean_reason(case)) <= MAX_CASE_CHARS:
        raise UsageError(f"A case reference is {MIN_CASE_CHARS} to {MAX_CASE_CHARS} characters, such as a ticket's.")
    return case


async def elevate(
    control: Database, operator: Operator, holder: str, case: str, span_ms: int, now_ms: int
) -> Elevation:
    """`holder` is what is elevated: one session, or the commands that are run with one credential."""
    if not 0 < span_ms <= MAX_MS:
        raise UsageError(f"An elevation lasts up to {MAX_MS // 60_000} minutes.")
    granted = Elevation(clean_case(case), now_ms + span_ms)
    async with control.transaction() as connection:
        await connection.execute(_ELEVATE, holder, granted.case, granted.expires_ms)
        detail = {"case": granted.case, "for_s": span_ms // 1_000}
        await audit_trail.record(operator, connection, "elevation.begin", granted.case, detail)
    return granted


async def current_elevation(control: Database, holder: str, now_ms: int) -> Elevation | None:
    rows = await control.fetch(_CURRENT, holder, now_ms)
    return Elevation(*rows[0]) if rows else None


async def end(control: Database, operator: Operator, holder: str) -> None:
    async with control.transaction() as connection:
        if case := await connection.fetchval(
            "DELETE FROM elevations WHERE holder = $1 RETURNING case_reference", holder
        ):
            await audit_trail.record(operator, connection, "elevation.end", case, {})


async def record_read(
    control: Database,
    operator: Operator | None,
    report: str,
    subject: str,
    case: str | None,
    arguments: Mapping[str, str],
) -> None:
    """Call it before showing anything. `case` is None for a masked read."""
    detail = {"case": case, **{name: _scrub_and_trim(text) for name, text in arguments.items() if text}}
    async with control.transaction() as connection:
        await audit_trail.record(operator, connection, f"read.{report}", _scrub_and_trim(subject), detail)


def _scrub_and_trim(text: str) -> str:
    return scrub(text)[: audit_trail.MAX_REASON_CHARS]
