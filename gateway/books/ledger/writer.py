"""Writes a page of records in one database transaction: journal, entries, parked records, hooks and the position."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from datetime import date
from itertools import groupby
from operator import attrgetter

import asyncpg
from msgspec import Struct
from msgspec.structs import astuple, replace

from gateway.books.ledger import metrics, own_log, parking, registry
from gateway.books.ledger.chart import CHART
from gateway.books.ledger.columns import packed, unnested
from gateway.books.ledger.drafting import Basis, Draft, Refused, decide, draft
from gateway.books.ledger.facts import Fact
from gateway.books.ledger.rulebook import default_rulebook
from gateway.books.ledger.transaction import Batch
from gateway.core.clock import Clock
from gateway.core.logs import log
from gateway.events.log import Entry, Unreadable, subject_of
from gateway.events.movements import AnyRecord
from gateway.operators.signatures import PublicKeys
from gateway.storage.schema import Connection

WRITE_TIMEOUT_S = 30  # a full page takes well under a second; beyond this the books are taken to be down

Hook = Callable[[Connection, Batch], Awaitable[None]]
# Runs in the poster's transaction, so what it reads of the ledger holds until its records are posted.
Duty = Callable[[Connection], Awaitable[Sequence[AnyRecord]]]

_RECORD_FAULTS = (asyncpg.IntegrityConstraintViolationError, asyncpg.DataError)
_CLASSES = {name: account.account_class for name, account in CHART.items()}
_LINE = (int, int, str, str, str, str, int)
_HEADER = (int, int, *Fact.__annotations__.values())
_STANDING = """
SELECT (SELECT version FROM rule_activations ORDER BY number DESC LIMIT 1), (SELECT max(through) FROM closings),
       (SELECT coalesce(max(run), 0) FROM journal), (SELECT coalesce(max(number), 0) FROM transactions),
       ARRAY(SELECT subject FROM parked WHERE waits AND subject = ANY($1::text[]) AND number < $2)
"""
_RUN = f"""
WITH run AS (
    INSERT INTO journal (run, term, log, positions, period, rules, posted_ms, first, transactions)
    VALUES ($1, $2, $3, $4::text::bigint[], $5, $6, $7, $8, $9)
), lines AS (
    INSERT INTO entries (period, number, line, class, account, holder, currency, amount)
    SELECT $5, {unnested(_LINE, 10)}
)
INSERT INTO transactions (run, period, rules, number, position, {", ".join(Fact.__struct_fields__)})
SELECT $1, $5, $6, {unnested(_HEADER, 10 + len(_LINE))}
"""
_MOVE = """
INSERT INTO log_positions VALUES ($1, $2, $3)
ON CONFLICT (log) DO UPDATE SET position = excluded.position, subject = excluded.subject
"""
_EVERY_PARKED = 2**63 - 1


class Page(Struct, frozen=True):
    log: str
    basis: Basis
    drafts: list[Draft | Refused]
    under_way: asyncio.Event  # set once the store has the work, which leaves this process free to prepare more
    parked_as: int | None = None  # for one record that is being tried again


class Writer:
    """Good for one term, on one connection. All that it decides from is read afresh in each transaction."""

    def __init__(
        self, connection: Connection, term: int, clock: Clock, hooks: Sequence[Hook], keys: PublicKeys | None = None
    ) -> None:
        self._connection = connection
        self._term = term
        self._clock = clock
        self._hooks = hooks
        self._basis = Basis(default_rulebook(), None, keys or {})
        self._opened: set[date] = set()

    def page(self, log_name: str, entries: Sequence[Entry | Unreadable], parked_as: int | None = None) -> Page:
        basis = self._basis
        return Page(log_name, basis, [draft(entry, basis) for entry in entries], asyncio.Event(), parked_as)

    async def write(self, page: Page) -> None:
        """A record that the store refuses is found by halving the page, and parked."""
        try:
            async with asyncio.timeout(WRITE_TIMEOUT_S):
                await self._write(page)
        except _RECORD_FAULTS as fault:
            async with asyncio.timeout(WRITE_TIMEOUT_S):
                await self._connection.execute("ROLLBACK")
            if middle := len(page.drafts) // 2:
                await self.write(replace(page, drafts=page.drafts[:middle]))
                await self.write(replace(page, drafts=page.drafts[middle:]))
            elif isinstance(page.drafts[0], Draft) or page.basis is not self._basis:
                refused = Refused(page.drafts[0].entry, f"the books refused it: {fault.args[0]}")
                await self.write(replace(page, basis=self._basis, drafts=[refused]))
            else:
                raise
        finally:
            page.under_way.set()

    async def perform(self, duty: Duty) -> None:
        """Appends the duty's records to the books' log and posts them, or else leaves nothing of its work."""
        async with asyncio.timeout(WRITE_TIMEOUT_S):
            await self._begin()
            try:
                records = await duty(self._connection)
                if not records:
                    await self._connection.execute("COMMIT")
                    return
                page = self.page(own_log.NAME, await own_log.append_placed(self._connection, records))
                batch, refused = await self._post(page)
                cause = refused[0].cause if refused else None
            except _RECORD_FAULTS as fault:
                cause = fault.args[0]
            if cause is None:
                await self._commit(page.log, batch, [])
            else:
                await self._connection.execute("ROLLBACK")
                metrics.DUTY_FAULTS.inc()
                log.error("the poster's own records were refused", cause=cause)

    async def open_period(self, period: date) -> None:
        if period not in self._opened:
            await self._connection.execute("SELECT open_period($1)", period)
            if not self._connection.is_in_transaction():
                self._opened.add(period)

    async def _begin(self) -> None:
        await self._connection.execute(f"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT hold_term({self._term})")

    async def _write(self, page: Page) -> None:
        await self._begin()
        batch, refused = await self._post(page)
        if refused:
            await parking.park(self._connection, page.log, refused, self._clock.now_ms())
        elif page.parked_as is not None:
            await parking.release(self._connection, page.parked_as)
        if page.parked_as is None:
            last = page.drafts[-1].entry
            await self._connection.execute(_MOVE, page.log, last.position, subject_of(last))
        await self._commit(page.log, batch, refused)

    async def _post(self, page: Page) -> tuple[Batch, list[Refused]]:
        connection, drafts = self._connection, page.drafts
        subjects = [
            each.subject if isinstance(each, Refused) else each.transactions[0].fact.subject
            for each in drafts
            if isinstance(each, Refused) or each.transactions
        ]
        [(version, closed_through, run, number, held)] = await connection.fetch(
            _STANDING, subjects, page.parked_as or _EVERY_PARKED
        )
        if (version, closed_through) != (self._basis.rulebook.version, self._basis.closed_through):
            self._basis = Basis(await registry.load(connection, version), closed_through, self._basis.keys)
        if page.basis is not self._basis:
            drafts = [draft(each.entry, self._basis) for each in drafts]
        accepted, refused = decide(drafts, await self._already_posted(drafts), held)
        batch = Batch(number + 1, [])
        for period, some in groupby(accepted, attrgetter("period")):
            run += 1
            await self.open_period(period)
            await self._write_run(page, run, period, list(some), batch)
        if batch.transactions:
            for hook in self._hooks:
                await hook(connection, batch)
        return batch, refused

    async def _already_posted(self, drafts: list[Draft | Refused]) -> dict[str, int]:
        ids = [new.fact.event_id for each in drafts if isinstance(each, Draft) for new in each.transactions]
        sql = "SELECT event_id, seq FROM transactions WHERE event_id = ANY($1::text[])"
        return {row[0]: row[1] for row in await self._connection.fetch(sql, ids)} if ids else {}

    async def _write_run(self, page: Page, run: int, period: date, drafts: list[Draft], batch: Batch) -> None:
        first = batch.last + 1
        transactions = [new for each in drafts for new in each.transactions]
        positions = [each.entry.position for each in drafts for _ in each.transactions]
        batch.transactions.extend(transactions)
        headers = [(first + n, positions[n], *astuple(new.fact)) for n, new in enumerate(transactions)]
        lines = [
            (number, place, _CLASSES[line.account], line.account, line.holder, line.currency, line.amount)
            for number, new in enumerate(transactions, first)
            for place, line in enumerate(new.lines, 1)
        ]
        arguments = (
            *(run, self._term, page.log, *packed([int], [(each.entry.position,) for each in drafts]), period),
            *(self._basis.rulebook.version, self._clock.now_ms(), first, len(transactions)),
            *packed(_LINE, lines),
            *packed(_HEADER, headers),
        )
        page.under_way.set()
        await self._connection.execute(_RUN, *arguments)

    async def _commit(self, log_name: str, batch: Batch, refused: list[Refused]) -> None:
        await self._connection.execute("COMMIT")
        if batch.transactions:
            self._opened.add(batch.transactions[-1].period)
            metrics.TRANSACTIONS.inc(len(batch.transactions))
            metrics.LAG.observe(max(0, self._clock.now_ms() - batch.transactions[0].fact.at_ms) / 1_000)
        for each in refused:
            log.error("record parked", log=log_name, position=each.entry.position, id=each.subject, cause=each.cause)
