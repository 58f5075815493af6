"""The sweep that brings every account under the active rule version, and a dry run of it under another."""

from collections import Counter

from msgspec import Struct, field

from gateway.collections.segmentation import model
from gateway.collections.segmentation.model import RuleVersion, decode_record
from gateway.collections.segmentation.rule_versions import require_preconditions
from gateway.collections.segmentation.writer import SegmentationWriter, WorkingAccount
from gateway.core.logs import log
from gateway.storage.database import Database

SWEEP_ACCOUNTS = 1_000  # in one write batch, so that live updates wait under a tenth of a second
DRY_RUN_PAGE_ACCOUNTS = 2_000

_PAGE = """
SELECT account_id, seq, position, schema_version, record
FROM account_records WHERE account_id > $1 ORDER BY account_id LIMIT $2
"""


class SegmentMove(Struct, frozen=True):
    source: str = field(name="from")
    target: str = field(name="to")
    count: int


class DryRun(Struct, frozen=True):
    version: str
    accounts: int
    held: int
    moved: int
    moves: list[SegmentMove]


async def sweep_batch(writer: SegmentationWriter) -> bool:
    """Sweeps the next batch of accounts, and says whether more remain. Any process can sweep the next one."""
    if await writer.database.value("SELECT swept_through FROM segmentation_head") is None:
        return False
    async with writer.begin() as batch:
        if batch.swept_through is None:
            return False
        rules, after_decision = batch.active.rules, batch.active.after_decision
        rows = await batch.connection.fetch(_PAGE, batch.swept_through, SWEEP_ACCOUNTS)
        for account_id, seq, position, schema_version, stored in rows:
            if position <= after_decision:
                record = decode_record(stored)
                if (step := model.activate(record, account_id, rules)).decided:
                    batch.add_decision(WorkingAccount(account_id, seq, record), step, schema_version)
        through = rows[-1]["account_id"] if len(rows) == SWEEP_ACCOUNTS else None
        await batch.connection.execute("UPDATE segmentation_head SET swept_through = $1", through)
    if through is None:
        log.info("sweep complete", rule_version=rules.version)
    return through is not None


async def dry_run(database: Database, rules: RuleVersion) -> DryRun:
    """What the sweep would do to the accounts as they stand. Nothing is written."""
    require_preconditions(rules)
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


def as_moves(counts: Counter[tuple[str, str]]) -> list[SegmentMove]:
    return [SegmentMove(source, target, count) for (source, target), count in counts.most_common()]
