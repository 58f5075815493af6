"""Reports on imports: the runs, their batches and deposits, and the lines that reconciliation has not matched."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from gateway.books.settlement.funding.deposits import ExpectedDeposit, deposits_of_batches
from gateway.books.settlement.reconciliation.rules import LINE_COLUMNS, SettlementLine
from gateway.core.errors import Refusal
from gateway.storage.connection import Connection
from gateway.storage.database import Database

_RUN_COLUMNS = """
id, provider, file, sha256, lines, started_ms, added, removed,
CASE WHEN finished_ms IS NOT NULL THEN 'finished'
     WHEN EXISTS (SELECT FROM settlement_batches WHERE importing = run.id) THEN 'unfinished'
     ELSE 'superseded' END
"""
_RUN = f"SELECT {_RUN_COLUMNS} FROM settlement_runs run WHERE id = $1"
_RUNS = f"""
SELECT {_RUN_COLUMNS} FROM settlement_runs run
WHERE provider = coalesce($1, provider) AND id < coalesce($2, '~') ORDER BY id DESC LIMIT $3
"""
_BATCHES = """
SELECT b.id, name, revision, r.run, lower(covers), upper(covers)
FROM settlement_batches b,
     LATERAL (SELECT revision, run FROM settlement_revisions WHERE batch = b.id ORDER BY 1 DESC LIMIT 1) r
WHERE b.id = ANY((SELECT batches FROM settlement_runs WHERE id = $1)::bigint[]) ORDER BY b.id
"""
_COUNTS = "SELECT state, count(*) FROM settlement_lines WHERE batch = ANY($1::bigint[]) GROUP BY 1"
_EXCEPTIONS = f"""
SELECT {LINE_COLUMNS} FROM settlement_lines
WHERE state IN ('waiting', 'unmatched', 'disputed') AND batch = ANY($1::bigint[]) ORDER BY id LIMIT $2
"""
_CAUSES = "SELECT id, cause, state FROM breaks WHERE id = ANY($1::text[]) AND withdrawn_ms IS NULL"


class ImportRun(Struct, frozen=True):
    id: str
    provider: str
    file: str
    sha256: str
    lines: int
    started_ms: int
    added: int
    removed: int
    state: Literal["finished", "unfinished", "superseded"]  # superseded: interrupted, and a later run did its work


class BatchState(Struct, frozen=True):
    id: int
    name: str
    revision: int  # the current one
    run: str  # that imported this revision
    covers_from_ms: int | None
    covers_through_ms: int | None


class ImportSummary(Struct, frozen=True):
    """The counts are of the lines that the run's batches have now."""

    run: ImportRun
    matched: int
    unmatched: int
    disputed: int
    waiting: int  # for the api to close a pending payment
    batches: list[BatchState]
    deposits: list[ExpectedDeposit]


class ExceptionLine(Struct, frozen=True):
    """A line that is not matched."""

    id: str  # also the id of its break
    state: str
    number: int
    type: str
    provider_ref: str
    reference: str
    currency: str
    net: int
    cause: str
    resolved: bool


async def list_runs(
    books: Database, provider: str | None = None, before: str | None = None, limit: int = 50
) -> list[ImportRun]:
    """Newest first."""
    return [ImportRun(*row) for row in await books.fetch(_RUNS, provider, before, limit)]


async def summarize_run(books: Database | Connection, run_id: str) -> ImportSummary:
    if not (rows := await books.fetch(_RUN, run_id)):
        raise Refusal(None, f"No run is called {run_id}. `tillgate settlement runs` lists them.")
    batches = [BatchState(*row) for row in await books.fetch(_BATCHES, run_id)]
    ids = [each.id for each in batches]
    counts = Counter({row[0]: row[1] for row in await books.fetch(_COUNTS, ids)})
    by_state = counts["matched"], counts["unmatched"], counts["disputed"], counts["waiting"]
    return ImportSummary(ImportRun(*rows[0]), *by_state, batches, await deposits_of_batches(books, ids))


async def list_exceptions(books: Database, batches: Sequence[BatchState], limit: int) -> list[ExceptionLine]:
    lines = [SettlementLine(*row) for row in await books.fetch(_EXCEPTIONS, [each.id for each in batches], limit)]
    breaks = {
        name: (cause, state != "open")
        for name, cause, state in await books.fetch(_CAUSES, [each.name for each in lines])
    }
    return [
        ExceptionLine(
            *(line.name, line.state, line.number, line.type, line.provider_ref, line.reference, line.currency),
            line.gross - line.cost,
            *breaks.get(line.name, ("It waits for the api to close what is pending.", False)),
        )
        for line in lines
    ]
