"""Follows the journal a page at a time: reads each record from its log, posts it again, and compares."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from datetime import date, timedelta

from msgspec import Struct

from gateway.books.ledger.chart_of_accounts import full_account_name
from gateway.books.ledger.queries.journal import (
    JournalRun,
    PostedTransaction,
    read_journal,
    transactions_between,
    transactions_for_events,
)
from gateway.books.ledger.queries.lost_facts import moves_same_money
from gateway.books.ledger.rules import versions
from gateway.books.ledger.rules.facts import UnpostableRecord
from gateway.books.ledger.rules.post import day_of, post
from gateway.books.ledger.transaction import LedgerEntry, Transaction, canonical_bytes
from gateway.books.replay.scratch import ReplayScratch
from gateway.core.errors import Refusal
from gateway.core.money import EXPONENTS, format_money
from gateway.events.books_records import AnyRecord
from gateway.events.log import Log, LogEntry, UnreadableEntry, read_pages
from gateway.storage.database import Database

PAGE_RECORDS = 2_000  # about 5 MB; a page ends with a run, which may have twice as many
MAX_EXAMPLES = 50  # differences that are shown; all are counted

_POSTED_BEFORE = "SELECT event_id FROM transactions WHERE event_id = ANY($1::text[]) AND number + 0 < $2"


class ReplayDifference(Struct, frozen=True):
    subject: str  # an event id, a run or an account
    detail: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.detail}"


class DifferenceList(Struct):
    count: int = 0
    examples: list[ReplayDifference] = []

    def add(self, subject: str, detail: str) -> None:
        self.count += 1
        if len(self.examples) < MAX_EXAMPLES:
            self.examples.append(ReplayDifference(subject, detail))


class ReplayedTransaction(Struct, frozen=True, gc=False):
    record: AnyRecord
    position: int
    transaction: Transaction


class JournalReplayer:
    """Starts after the run `after`, which ended with the transaction `number`."""

    def __init__(
        self, books: Database, logs: Sequence[Log], scratch: ReplayScratch, after: int = 0, number: int = 0
    ) -> None:
        self.run, self.number, self.records = after, number, 0
        self.differences = DifferenceList()
        self._books = books
        self._logs = {each.name: each for each in logs}
        self._scratch = scratch
        self._first_number = number + 1
        self._rulebooks = versions.RulebookCache(books)
        self._closings: set[date] = set()
        self._rewinds: list[tuple[str, int, int]] = []
        self._retold: dict[str, tuple[AnyRecord, int]] = {}  # in this page: the records that give lost ones' facts

    async def through(self, last_run: int) -> AsyncIterator[list[ReplayedTransaction]]:
        self._closings = {row[0] for row in await self._books.fetch("SELECT through FROM closings")}
        rewinds = await self._books.fetch("SELECT log, position, last_run FROM rewinds")
        self._rewinds = [(row[0], row[1], row[2]) for row in rewinds]
        runs, size = [], 0
        async for run in read_journal(self._books, self.run):
            if run.run > last_run:
                break
            runs.append(run)
            if (size := size + len(run.positions)) >= PAGE_RECORDS:
                yield await self._page(runs)
                runs, size = [], 0
        if runs:
            yield await self._page(runs)
        for event_id in self._scratch.take_all_lost():
            self.differences.add(event_id, "it is in the ledger, and its record was lost when the log was restored")

    async def _page(self, runs: list[JournalRun]) -> list[ReplayedTransaction]:
        wanted: dict[str, set[int]] = defaultdict(set)
        for run in runs:
            wanted[run.log].update(run.positions)
        entries = {name: await self._read(name, sorted(positions)) for name, positions in wanted.items()}
        stored: dict[int, list[PostedTransaction]] = defaultdict(list)
        for posted in await transactions_between(
            self._books, self.number + 1, runs[-1].first + runs[-1].transactions - 1
        ):
            stored[posted.run].append(posted)
        page = []
        for run in runs:
            own = stored.pop(run.run, [])
            self._check_numbers(run, own)
            rebuilt = await self._without_earlier(await self._rebuild(run, entries[run.log], own), own)
            self._compare(run, rebuilt, own)
            page += rebuilt
        for posted in (each for strays in stored.values() for each in strays):
            self.differences.add(posted.transaction.fact.event_id, f"its number is not one of run {posted.run}'s")
        return page + await self._rebuild_retold()

    async def _rebuild_retold(self) -> list[ReplayedTransaction]:
        """The poster passed over each of these, so it must give the lost one's entries, by that one's rules."""
        retold, self._retold, rebuilt = self._retold, {}, []
        for posted in await transactions_for_events(self._books, list(retold)) if retold else ():
            old, (record, position) = posted.transaction, retold[posted.transaction.fact.event_id]
            try:
                made = post(record, await self._rulebooks.load(old.rules), old.period)
            except (UnpostableRecord, Refusal) as fault:
                self.differences.add(old.fact.event_id, f"a restored log gives it again, but {fault}")
                continue
            new = next(each for each in made if each.fact.event_id == old.fact.event_id)
            rebuilt.append(ReplayedTransaction(record, position, new))
            if not moves_same_money(old, new):
                self.differences.add(old.fact.event_id, "; ".join(describe_differences(old, new)))
        return rebuilt

    async def _read(self, name: str, positions: list[int]) -> dict[int, LogEntry | UnreadableEntry]:
        if name not in self._logs:
            raise Refusal(None, f"The journal has records from {name}, which these settings do not name.")
        found, start = {}, 0
        while start < len(positions):
            end = bisect_left(positions, positions[start] + PAGE_RECORDS)
            after, last = positions[start] - 1, positions[end - 1]
            async for page in read_pages(self._logs[name], after, last, last - after):
                found.update({each.position: each for each in page})
            start = end
        return found

    def _check_numbers(self, run: JournalRun, own: list[PostedTransaction]) -> None:
        if (run.run, run.first) != (self.run + 1, self.number + 1):
            self.differences.add(f"run {run.run}", f"it does not follow on from run {self.run}, the one before it")
        if [each.number for each in own] != list(range(run.first, run.first + run.transactions)):
            self.differences.add(f"run {run.run}", f"it wrote {run.transactions} transactions, and has {len(own)}")
        self.run, self.number = run.run, run.first + run.transactions - 1
        self.records += len(run.positions)

    async def _rebuild(
        self, run: JournalRun, entries: dict[int, LogEntry | UnreadableEntry], own: list[PostedTransaction]
    ) -> list[ReplayedTransaction]:
        sure = self._sure_through(run)
        self._scratch.note(run.log, (each for each in run.positions if each <= sure))
        makers = {(each.position, (fact := each.transaction.fact).subject, fact.seq, fact.at_ms) for each in own}
        rebuilt = []
        for position in run.positions:
            entry = entries.get(position)
            record = entry.record if isinstance(entry, LogEntry) else None
            named = record and (position, record.subject.id, record.subject.seq, record.at_ms)
            if position > sure and named not in makers:
                continue
            try:
                if record is None:
                    raise UnpostableRecord("the log no longer has it" if entry is None else "it can no longer be read")
                self._check_period(run, record)
                posted = post(record, await self._rulebooks.load(run.rules), run.period)
            except (UnpostableRecord, Refusal) as fault:
                self.differences.add(f"{run.log}, position {position}", f"it is in the journal, but {fault}")
            else:
                for new in posted:
                    if self._scratch.is_new(new.fact.event_id):
                        rebuilt.append(ReplayedTransaction(record, position, new))
                    elif self._scratch.take_lost(new.fact.event_id):
                        self._retold[new.fact.event_id] = record, position
        return rebuilt

    def _sure_through(self, run: JournalRun) -> int:
        """Above this the log has since been restored, and a position may hold another record than the one posted."""
        return min((at for log, at, last in self._rewinds if log == run.log and run.run <= last), default=2**63)

    def _check_period(self, run: JournalRun, record: AnyRecord) -> None:
        day = day_of(record.at_ms)
        if day != run.period and not (day < run.period and run.period - timedelta(1) in self._closings):
            self.differences.add(record.subject.id, f"its record of {day} was given the period {run.period}")

    async def _without_earlier(
        self, rebuilt: list[ReplayedTransaction], own: list[PostedTransaction]
    ) -> list[ReplayedTransaction]:
        """A record may have come for the first time before the stretch that is being followed."""
        if self._first_number == 1:
            return rebuilt
        extra = {each.transaction.fact.event_id for each in rebuilt} - {each.transaction.fact.event_id for each in own}
        earlier = (
            {row[0] for row in await self._books.fetch(_POSTED_BEFORE, extra, self._first_number)} if extra else ()
        )
        return [each for each in rebuilt if each.transaction.fact.event_id not in earlier]

    def _compare(self, run: JournalRun, rebuilt: list[ReplayedTransaction], own: list[PostedTransaction]) -> None:
        left, before, number = {each.transaction.fact.event_id: each for each in own}, self.differences.count, 0
        in_order = True
        for new in rebuilt:
            event_id = new.transaction.fact.event_id
            if (old := left.pop(event_id, None)) is None:
                self.differences.add(event_id, f"the ledger lacks it: {entries_text(new.transaction.lines)}")
            elif (
                canonical_bytes(old.transaction) != canonical_bytes(new.transaction)
                or old.transaction.rules != run.rules
            ):
                self.differences.add(event_id, "; ".join(describe_differences(old.transaction, new.transaction)))
            else:
                in_order &= old.number > number and old.position == new.position
                number = old.number
        for event_id, old in left.items():
            self._scratch.is_new(event_id)  # the poster passed over any later coming, so that is no second difference
            if old.position > self._sure_through(run):
                self._scratch.note_lost(event_id)
            else:
                self.differences.add(event_id, "it is in the ledger, and no record of its run gives it")
        if not in_order and self.differences.count == before:
            self.differences.add(f"run {run.run}", "its transactions are not in the order of its records")


def describe_differences(old: Transaction, new: Transaction) -> Iterable[str]:
    pairs = [(name, getattr(old.fact, name), getattr(new.fact, name)) for name in old.fact.__struct_fields__]
    pairs += [("period", old.period, new.period), ("rules", old.rules, new.rules)]
    pairs += [("entries", entries_text(old.lines), entries_text(new.lines))]
    return [f"{name}: {was!s:.300} in the ledger, {now!s:.300} in the replay" for name, was, now in pairs if was != now]


def entries_text(lines: Iterable[LedgerEntry]) -> str:
    def money(amount: int, currency: str) -> str:
        return format_money(amount, currency) if currency in EXPONENTS else f"{amount} {currency}"

    shown = (f"{full_account_name(each.account, each.holder)} {money(each.amount, each.currency)}" for each in lines)
    return ", ".join(shown) or "nothing"
