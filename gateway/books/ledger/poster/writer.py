"""Commits a page in one database transaction: its journal rows, entries, hooks, parked records and checkpoint."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from datetime import date

import asyncpg
from msgspec.structs import astuple
from prometheus_client import Counter, Histogram

from gateway.books.ledger.input import books_log
from gateway.books.ledger.poster import parked_records
from gateway.books.ledger.poster.decisions import Draft, PostingContext, RefusedRecord, draft_posting, screen_drafts
from gateway.books.ledger.poster.pages import PostingPage, find_posted_facts, pack_runs, prepare_page, write_run
from gateway.books.ledger.queries.lost_facts import match_lost_facts
from gateway.books.ledger.rules import versions
from gateway.books.ledger.rules.rulebook import default_rulebook
from gateway.books.ledger.transaction import PostedBatch
from gateway.core.clock import Clock
from gateway.core.logs import log
from gateway.events.books_records import AnyRecord
from gateway.events.log import LogEntry, UnreadableEntry, checkpoint_at
from gateway.operators.signatures import PublicKeys
from gateway.storage.connection import Connection

WRITE_TIMEOUT_S = 30  # a full page takes well under a second; beyond this the books are taken to be down
SUMMARIZE_EVERY_TRANSACTIONS = 1_000  # entries not yet in the BRIN index are scanned by every page's checks

# Runs after the entries are written and before the commit. If it violates a constraint, the record at fault is parked.
PostingHook = Callable[[Connection, PostedBatch], Awaitable[None]]
# Runs in the poster's transaction, so the balances that it reads cannot change before its records are posted.
PosterTask = Callable[[Connection], Awaitable[Sequence[AnyRecord]]]

_RECORD_FAULTS = (asyncpg.IntegrityConstraintViolationError, asyncpg.DataError, asyncpg.ProgramLimitExceededError)
_LEDGER_STATE = """
SELECT (SELECT max(number) FROM rule_activations), (SELECT max(through) FROM closings),
       (SELECT coalesce(max(run), 0) FROM journal), (SELECT coalesce(max(number), 0) FROM transactions),
       EXISTS (SELECT FROM parked WHERE waits)
"""
_PARKED_SUBJECTS = "SELECT ARRAY(SELECT subject FROM parked WHERE waits AND subject = ANY($1::text[]) AND number < $2)"
_SAVE_CHECKPOINT = """
INSERT INTO log_positions VALUES ($1, $2, $3, $4)
ON CONFLICT (log) DO UPDATE SET position = $2, subject = $3, at_ms = $4
"""
_CHECK_ENTRIES = "SET CONSTRAINTS entries_checked IMMEDIATE"  # early, so that the hooks see only valid entries
_EVERY_PARKED = 2**63 - 1

_TRANSACTIONS = Counter("tillgate_ledger_transactions", "Transactions posted")
_LAG = Histogram(
    "tillgate_posting_lag_seconds",
    "From a record to its posting, for the first transaction of each batch",
    buckets=(0.1, 0.25, 0.5, 1, 2, 5, 15, 60, 300, 3_600),
)
_TASK_FAULTS = Counter("tillgate_poster_duty_faults", "Times that the books refused the poster's own work")


class PageWriter:
    """Serves one epoch, on one connection. Each transaction reads the rules, closings and numbers afresh."""

    def __init__(
        self,
        connection: Connection,
        epoch: int,
        clock: Clock,
        hooks: Sequence[PostingHook],
        keys: PublicKeys | None = None,
    ) -> None:
        self._connection = connection
        self._epoch = epoch
        self._clock = clock
        self._hooks = hooks
        self._context = PostingContext(default_rulebook(), None, {} if keys is None else keys)
        self._activation = 0, ""  # the last activation that was seen, and the approved version as of then
        self._open_periods: set[date] = set()

    def prepare(
        self, log_name: str, entries: Sequence[LogEntry | UnreadableEntry], parked_number: int | None = None
    ) -> PostingPage:
        return prepare_page(
            log_name, self._context, [draft_posting(entry, self._context) for entry in entries], parked_number
        )

    async def write(self, page: PostingPage, on_sent: Callable[[], object] = lambda: None) -> None:
        """Commits the page. If the database rejects it, halves it until the bad record is alone, and parks that.

        `on_sent` is called once the rows have been sent, when this process is free to prepare the next page.
        """
        try:
            async with asyncio.timeout(WRITE_TIMEOUT_S):
                await self._write_and_commit(page, on_sent)
        except _RECORD_FAULTS as fault:
            async with asyncio.timeout(WRITE_TIMEOUT_S):
                await self._connection.execute("ROLLBACK")
            if middle := len(page.drafts) // 2:
                for half in (page.drafts[:middle], page.drafts[middle:]):
                    await self.write(prepare_page(page.log, page.context, half))
            elif isinstance(page.drafts[0], Draft) or page.context is not self._context:
                refused = RefusedRecord(page.drafts[0].entry, f"the books refused it: {fault.args[0]}")
                await self.write(prepare_page(page.log, self._context, [refused], page.parked_number))
            else:
                raise

    async def run_task(self, task: PosterTask) -> None:
        """Runs the task, appends its records to the books' log and posts them. All of that commits, or none."""
        async with asyncio.timeout(WRITE_TIMEOUT_S):
            await self._begin()
            try:
                records = await task(self._connection)
                if not records:
                    await self._connection.execute("COMMIT")
                    return
                page = self.prepare(books_log.NAME, await books_log.append_with_positions(self._connection, records))
                batch, refused = await self._post(page)
                cause = refused[0].cause if refused else None
            except asyncpg.PostgresError as fault:  # posting must go on. A lost connection fails the rollback below
                cause = fault.args[0]
            if cause is None:
                await self._commit(page.log, batch, [])
            else:
                await self._connection.execute("ROLLBACK")
                _TASK_FAULTS.inc()
                log.error("the poster's own work was refused", cause=cause)

    async def open_period(self, period: date) -> None:
        if period not in self._open_periods:
            await self._connection.execute("SELECT open_period($1), summarize_entries($1)", period)
            if not self._connection.is_in_transaction():
                self._open_periods.add(period)

    async def _begin(self) -> None:
        await self._connection.execute(f"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT hold_term({self._epoch})")

    async def _write_and_commit(self, page: PostingPage, on_sent: Callable[[], object]) -> None:
        await self._begin()
        batch, refused = await self._post(page, on_sent)
        if refused:
            await parked_records.park(self._connection, page.log, refused, self._clock.now_ms())
        elif page.parked_number is not None:
            await parked_records.release(self._connection, page.parked_number)
        if page.parked_number is None:
            await self._connection.execute(_SAVE_CHECKPOINT, page.log, *astuple(checkpoint_at(page.drafts[-1].entry)))
        await self._commit(page.log, batch, refused)

    async def _post(
        self, page: PostingPage, on_sent: Callable[[], object] = lambda: None
    ) -> tuple[PostedBatch, list[RefusedRecord]]:
        """Writes the page's new transactions and runs the hooks. Returns them, and the records to park."""
        connection = self._connection
        [(activation, closed_through, last_run, last_number, any_parked)] = await connection.fetch(_LEDGER_STATE)
        if activation != self._activation[0]:
            self._activation = activation, await versions.approved_version(connection, self._context.keys)
        version = self._activation[1]
        if (version, closed_through) != (self._context.rulebook.version, self._context.closed_through):
            self._context = PostingContext(await versions.load(connection, version), closed_through, self._context.keys)
        if page.context is not self._context:  # the rules or the closed days have changed since it was prepared
            again = self.prepare(page.log, [each.entry for each in page.drafts], page.parked_number)
            return await self._post(again, on_sent)
        runs, refused = page.runs, page.refused
        parked_before = page.parked_number or _EVERY_PARKED
        blocked = await connection.fetchval(_PARKED_SUBJECTS, page.subjects, parked_before) if any_parked else ()
        if (posted := await self._already_posted(page)) or blocked:
            accepted, refused = screen_drafts(page.drafts, posted, blocked)
            runs = pack_runs(accepted)
        batch = PostedBatch(last_number + 1, [], self._context.keys)
        for run, each in enumerate(runs, last_run + 1):
            await self.open_period(each.period)
            before, now_ms = batch.last, self._clock.now_ms()
            await write_run(
                connection,
                each,
                number=run,
                epoch=self._epoch,
                log=page.log,
                rules=version,
                now_ms=now_ms,
                first=before + 1,
            )
            batch.transactions.extend(each.transactions)
            if batch.last // SUMMARIZE_EVERY_TRANSACTIONS > before // SUMMARIZE_EVERY_TRANSACTIONS:
                await connection.execute("SELECT summarize_entries($1)", each.period)
        if runs:
            on_sent()
        if batch.transactions:
            await connection.execute(_CHECK_ENTRIES)
            for hook in self._hooks:
                await hook(connection, batch)
        return batch, refused

    async def _already_posted(self, page: PostingPage) -> dict[str, int | None]:
        if not (posted := await find_posted_facts(self._connection, page)):
            return {}
        facts = (new.fact for each in page.drafts if isinstance(each, Draft) for new in each.transactions)
        return posted | await match_lost_facts(self._connection, [fact for fact in facts if fact.event_id in posted])

    async def _commit(self, log_name: str, batch: PostedBatch, refused: list[RefusedRecord]) -> None:
        await self._connection.execute("COMMIT")
        if batch.transactions:
            self._open_periods.add(batch.transactions[-1].period)
            _TRANSACTIONS.inc(len(batch.transactions))
            _LAG.observe(max(0, self._clock.now_ms() - batch.transactions[0].fact.at_ms) / 1_000)
        for each in refused:
            log.error("record parked", log=log_name, position=each.entry.position, id=each.subject, cause=each.cause)
