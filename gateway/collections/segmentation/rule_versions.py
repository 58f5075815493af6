"""Publishing, listing and activating rule versions."""

import re
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, field

from gateway.collections.instants import format_instant
from gateway.collections.segmentation.model import RuleVersion, failed_preconditions
from gateway.collections.segmentation.writer import SegmentationWriter, decode_rules
from gateway.core.errors import Refusal, no_such
from gateway.core.logs import log
from gateway.storage.database import Database

_NAME = re.compile(r"[0-9A-Za-z][0-9A-Za-z._-]{0,39}")
_PUBLISH = "INSERT INTO rule_versions (version, body) VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING true"
_LIST = """
SELECT body, own.number = head.activation, own.activated_at_us,
       CASE WHEN own.number = head.activation THEN CASE WHEN swept_through IS NULL THEN 'complete' ELSE 'running' END
            WHEN successor.cut_sweep_short THEN 'superseded' WHEN own.number IS NOT NULL THEN 'complete' END
FROM segmentation_head head, rule_versions
LEFT JOIN LATERAL (
    SELECT * FROM rule_activations WHERE version = rule_versions.version ORDER BY number DESC LIMIT 1
) own ON true
LEFT JOIN rule_activations successor ON successor.number = own.number + 1
WHERE $1::text IS NULL OR rule_versions.version = $1 ORDER BY published
"""
_SWITCH = """
WITH activated AS (INSERT INTO rule_activations VALUES ($1, $2, $3, $4, $5))
UPDATE segmentation_head SET activation = $1, at_us = $4, swept_through = ''
"""


class PublishedVersion(Struct, frozen=True, rename="camel"):
    version: str
    late_months: int = field(name="L")
    accepted_schema_versions: tuple[str, ...]
    active: bool
    activated_at: str | None
    sweep: Literal["running", "complete", "superseded"] | None  # that of its latest activation


def require_preconditions(rules: RuleVersion, also_active: Iterable[str] = ()) -> None:
    if failed := failed_preconditions(rules, also_active=set(also_active)):
        causes = "; ".join(f"{each.rule}: {each.detail}" for each in failed)
        refusal = Refusal("precondition_failed", f"Rule version {rules.version} is refused. {causes}.")
        refusal.details["preconditions"] = sorted({each.rule for each in failed})
        raise refusal


def require_publishable(rules: RuleVersion) -> None:
    """A version can never be changed, so one that could never be activated is refused now."""
    if not _NAME.fullmatch(rules.version):
        message = "A version is up to 40 letters, digits and . _ -, such as 1.1."
        raise Refusal("parameter_invalid", message, param="version")
    require_preconditions(rules)


async def publish(database: Database, rules: RuleVersion) -> bool:
    """Returns whether it was new."""
    require_publishable(rules)
    if await database.value(_PUBLISH, rules.version, rules):
        return True
    if await read_rules(database, rules.version) != rules:
        message = (
            f"I8: rule version {rules.version} is published with other content, and cannot change. Use a new name."
        )
        raise Refusal("rule_version_exists", message, param="version", status=409)
    return False


async def read_rules(database: Database, version: str) -> RuleVersion:
    found = await describe(database, version)
    return RuleVersion(found.version, found.late_months, found.accepted_schema_versions)


async def describe(database: Database, version: str) -> PublishedVersion:
    if not (_NAME.fullmatch(version) and (found := await list_published(database, version))):
        raise no_such("rule version", version)
    return found[0]


async def list_published(database: Database, version: str | None = None) -> list[PublishedVersion]:
    found = []
    for body, active, at_us, sweep in await database.fetch(_LIST, version):
        r, at = decode_rules(body), format_instant(at_us) if at_us else None
        found.append(PublishedVersion(r.version, r.late_months, r.accepted_schema_versions, bool(active), at, sweep))
    return found


async def activate(writer: SegmentationWriter, version: str) -> None:
    """Every decision after this commit is under `version`. Activating the active one does nothing."""
    rules = await read_rules(writer.database, version)
    async with writer.begin() as batch:
        number = batch.active.number
        # The switch retires only the head's activation, so it would leave any later one active.
        later = await batch.connection.fetch("SELECT version FROM rule_activations WHERE number > $1", number)
        require_preconditions(rules, (name for (name,) in later))
        if batch.active.rules.version == version:
            return
        cut_short = batch.swept_through is not None
        await batch.connection.execute(_SWITCH, number + 1, version, batch.last_decision, batch.at_us, cut_short)
    log.info("rule version activated", rule_version=version)
