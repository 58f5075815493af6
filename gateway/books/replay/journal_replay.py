"""Walks the journal a page at a time: reads each record from its log, posts it again in memory, and compares."""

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

PAGE_RECORDS = 2_000  # about 5 MB. A page always ends with a whole run, which may have twice as many
MAX_EXAMPLES = 50  # differences that are shown; all are counted

_POSTED_BEFORE = "SELECT event_id FROM transactions WHERE event_id = ANY($1::text[]) AND number + 0 < $2"


class ReplayDifference(Struct, frozen=True):
    subject: str  # an event id, a run or an account
    detail: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.detail}"


class DifferenceList(Struct):
    """Counts every difference, and keeps the first few."""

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
    """Starts after the journal's run `after`, whose last transaction was `number`."""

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
        self._re_reported: dict[str, tuple[AnyRecord, int]] = {}  # this page's, by event id

    async def through(self, last_run: int) -> AsyncIterator[list[ReplayedTransaction]]:
        """Replays up to that run, and yields each page's transactions. It can be called again to go further."""
        self._closings = {row[0] for row in await self._books.fetch("SELECT through FROM closings")}
        rewinds = await self._books.fetch("SELECT log, position, last_run FROM rewinds")
        self._rewinds = [(row[0], row[1], row[2]) for row in rewinds]
        runs, size = [], 0
        async for run in read_journal(self._books, self.run):
            if run.run > last_run:
                break
            runs.append(run)
            if (size := size + len(run.positions)) >= PAGE_RECORDS:
                yield await self._replay_page(runs)
                runs, size = [], 0
        if runs:
            yield await self._replay_page(runs)
        for event_id in self._scratch.take_all_lost():
            self.differences.add(event_id, "it is in the ledger, and its record was lost when the log was restored")

    async def _replay_page(self, runs: list[JournalRun]) -> list[ReplayedTransaction]:
        wanted: dict[str, set[int]] = defaultdict(set)
        for run in runs:
            wanted[run.log].update(run.positions)
        entries = {name: await self._read(name, sorted(positions)) for name, positions in wanted.items()}
        stored: dict[int, list[PostedTransaction]] = defaultdict(list)
        last_number = runs[-1].first + runs[-1].transactions - 1
        for posted in await transactions_between(self._books, self.number + 1, last_number):
            stored[posted.run].append(posted)
        page = []
        for run in runs:
            booked = stored.pop(run.run, [])
            self._check_numbers(run, booked)
            replayed = await self._without_earlier(await self._replay_run(run, entries[run.log], booked), booked)
            self._compare(run, replayed, booked)
            page += replayed
        for posted in (each for strays in stored.values() for each in strays):
            self.differences.add(posted.transaction.fact.event_id, f"its number is not one of run {posted.run}'s")
        return page + await self._replay_re_reported()

    async def _replay_re_reported(self) -> list[ReplayedTransaction]:
        """Replays the facts whose first record a restore lost, from the later record that reports them again.

        The poster skipped each as a duplicate, so it must give the same entries under the original's rules.
        """
        re_reported, self._re_reported, replayed = self._re_reported, {}, []
        for posted in await transactions_for_events(self._books, list(re_reported)) if re_reported else ():
            old, (record, position) = posted.transaction, re_reported[posted.transaction.fact.event_id]
            try:
                expected = post(record, await self._rulebooks.load(old.rules), old.period)
            except (UnpostableRecord, Refusal) as fault:
                self.differences.add(old.fact.event_id, f"a restored log gives it again, but {fault}")
                continue
            new = next(each for each in expected if each.fact.event_id == old.fact.event_id)
            replayed.append(ReplayedTransaction(record, position, new))
            if not moves_same_money(old, new):
                self.differences.add(old.fact.event_id, "; ".join(describe_differences(old, new)))
        return replayed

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

    def _check_numbers(self, run: JournalRun, booked: list[PostedTransaction]) -> None:
        if (run.run, run.first) != (self.run + 1, self.number + 1):
            self.differences.add(f"run {run.run}", f"it does not follow on from run {self.run}, the one before it")
        if [each.number for each in booked] != list(range(run.first, run.first + run.transactions)):
            self.differences.add(f"run {run.run}", f"it wrote {run.transactions} transactions, and has {len(booked)}")
        self.run, self.number = run.run, run.first + run.transactions - 1
        self.records += len(run.positions)

    async def _replay_run(
        self, run: JournalRun, entries: dict[int, LogEntry | UnreadableEntry], booked: list[PostedTransaction]
    ) -> list[ReplayedTransaction]:
        intact = self._intact_through(run)
        self._scratch.note_journalled(run.log, (each for each in run.positions if each <= intact))
        posting_records = {
            (each.position, (fact := each.transaction.fact).subject, fact.seq, fact.at_ms) for each in booked
        }
        replayed = []
        for position in run.positions:
            entry = entries.get(position)
            record = entry.record if isinstance(entry, LogEntry) else None
            identity = record and (position, record.subject.id, record.subject.seq, record.at_ms)
            if position > intact and identity not in posting_records:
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
                    if self._scratch.add_event(new.fact.event_id):
                        replayed.append(ReplayedTransaction(record, position, new))
                    elif self._scratch.take_lost(new.fact.event_id):
                        self._re_reported[new.fact.event_id] = record, position
        return replayed

    def _intact_through(self, run: JournalRun) -> int:
        """The last position that no later restore affected. Above it, the log may now have a different record."""
        return min((at for log, at, last in self._rewinds if log == run.log and run.run <= last), default=2**63)

    def _check_period(self, run: JournalRun, record: AnyRecord) -> None:
        day = day_of(record.at_ms)
        if day != run.period and not (day < run.period and run.period - timedelta(1) in self._closings):
            self.differences.add(record.subject.id, f"its record of {day} was given the period {run.period}")

    async def _without_earlier(
        self, replayed: list[ReplayedTransaction], booked: list[PostedTransaction]
    ) -> list[ReplayedTransaction]:
        """Drops the duplicates of facts that were posted before the point where this replay started."""
        if self._first_number == 1:
            return replayed
        extra = {each.transaction.fact.event_id for each in replayed}
        extra -= {each.transaction.fact.event_id for each in booked}
        rows = await self._books.fetch(_POSTED_BEFORE, extra, self._first_number) if extra else ()
        earlier = {row[0] for row in rows}
        return [each for each in replayed if each.transaction.fact.event_id not in earlier]

    def _compare(self, run: JournalRun, replayed: list[ReplayedTransaction], booked: list[PostedTransaction]) -> None:
        unmatched = {each.transaction.fact.event_id: each for each in booked}
        differences_before, number, in_order = self.differences.count, 0, True
        for new in replayed:
            event_id = new.transaction.fact.event_id
            if (old := unmatched.pop(event_id, None)) is None:
                self.differences.add(event_id, f"the ledger lacks it: {entries_text(new.transaction.lines)}")
            elif (
                canonical_bytes(old.transaction) != canonical_bytes(new.transaction)
                or old.transaction.rules != run.rules
            ):
                self.differences.add(event_id, "; ".join(describe_differences(old.transaction, new.transaction)))
            else:
                in_order &= old.number > number and old.position == new.position
                number = old.number
        for event_id, old in unmatched.items():
            self._scratch.add_event(event_id)  # so that a later duplicate is not reported as well
            if old.position > self._intact_through(run):
                self._scratch.note_lost(event_id)
            else:
                self.differences.add(event_id, "it is in the ledger, and no record of its run gives it")
        if not in_order and self.differences.count == differences_before:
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
