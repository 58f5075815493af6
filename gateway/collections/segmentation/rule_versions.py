"""Publishing, activating and trying out rule versions, and the sweep that brings every account under the active one."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, field

from gateway.collections.segmentation import model
from gateway.collections.segmentation.instants import shown
from gateway.collections.segmentation.model import RuleVersion, decode_record, failed_preconditions
from gateway.collections.segmentation.turns import Account, Turns, decode_rules
from gateway.core.errors import Refusal, no_such
from gateway.core.logs import log
from gateway.storage.database import Database

SWEEP_ACCOUNTS = 1_000  # in one turn, so that live updates wait under a tenth of a second
DRY_RUN_PAGE_ACCOUNTS = 2_000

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
_PAGE = """
SELECT account_id, seq, position, schema_version, record
FROM account_records WHERE account_id > $1 ORDER BY account_id LIMIT $2
"""


class Published(Struct, frozen=True, rename="camel"):
    version: str
    late_months: int = field(name="L")
    accepted_schema_versions: tuple[str, ...]
    active: bool
    activated_at: str | None
    sweep: Literal["running", "complete", "superseded"] | None  # that of its latest activation


class Move(Struct, frozen=True):
    source: str = field(name="from")
    target: str = field(name="to")
    count: int


class DryRun(Struct, frozen=True):
    version: str
    accounts: int
    held: int
    moved: int
    moves: list[Move]


def require_sound(rules: RuleVersion, also_active: Iterable[str] = ()) -> None:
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
    require_sound(rules)


async def publish(database: Database, rules: RuleVersion) -> bool:
    """Whether it was new."""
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


async def describe(database: Database, version: str) -> Published:
    if not (_NAME.fullmatch(version) and (found := await published(database, version))):
        raise no_such("rule version", version)
    return found[0]


async def published(database: Database, version: str | None = None) -> list[Published]:
    found = []
    for body, active, at_us, sweep in await database.fetch(_LIST, version):
        r, at = decode_rules(body), shown(at_us) if at_us else None
        found.append(Published(r.version, r.late_months, r.accepted_schema_versions, bool(active), at, sweep))
    return found


async def activate(turns: Turns, version: str) -> None:
    """Every decision after this commit is under `version`. Activating the active one does nothing."""
    rules = await read_rules(turns.database, version)
    async with turns.take() as turn:
        number = turn.active.number
        # The switch retires the head's activation alone, so it would leave any later one standing.
        later = await turn.connection.fetch("SELECT version FROM rule_activations WHERE number > $1", number)
        require_sound(rules, (name for (name,) in later))
        if turn.active.rules.version == version:
            return
        cut_short = turn.swept_through is not None
        await turn.connection.execute(_SWITCH, number + 1, version, turn.last_decision, turn.at_us, cut_short)
    log.info("rule version activated", rule_version=version)


async def sweep(turns: Turns) -> bool:
    """Takes the sweep one turn further, and says whether it has further to go. Any process can take the next."""
    if await turns.database.value("SELECT swept_through FROM segmentation_head") is None:
        return False
    async with turns.take() as turn:
        if turn.swept_through is None:
            return False
        rules, after_decision = turn.active.rules, turn.active.after_decision
        rows = await turn.connection.fetch(_PAGE, turn.swept_through, SWEEP_ACCOUNTS)
        for account_id, seq, position, schema_version, stored in rows:
            if position <= after_decision:
                record = decode_record(stored)
                if (step := model.activate(record, account_id, rules)).decided:
                    turn.decide(Account(account_id, seq, record), step, schema_version)
        through = rows[-1]["account_id"] if len(rows) == SWEEP_ACCOUNTS else None
        await turn.connection.execute("UPDATE segmentation_head SET swept_through = $1", through)
    if through is None:
        log.info("sweep complete", rule_version=rules.version)
    return through is not None


async def dry_run(database: Database, rules: RuleVersion) -> DryRun:
    """What the sweep would do to the accounts as they stand. Nothing is written."""
    require_sound(rules)
    moves: Counter[tuple[str, str]] = Counter()
    accounts, held, after = 0, 0, ""
    while rows := await database.fetch(_PAGE, after, DRY_RUN_PAGE_ACCOUNTS):
        for account_id, *_, stored in rows:
            before = decode_record(stored)
            would_be = model.activate(before, account_id, rules).record or before
            held += before.ing == "Held"
            if would_be.A != before.A:
                moves[before.A.segment, would_be.A.segment] += 1
        accounts, after = accounts + len(rows), rows[-1]["account_id"]
    return DryRun(rules.version, accounts, held, moves.total(), as_moves(moves))


def as_moves(counts: Counter[tuple[str, str]]) -> list[Move]:
    return [Move(source, target, count) for (source, target), count in counts.most_common()]
