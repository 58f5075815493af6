"""The ledger's invariants, which `audit` checks. A record that the poster has not read yet violates none of them."""

from collections.abc import AsyncIterator, Sequence

from gateway.books.ledger import event_ids
from gateway.books.ledger.input.checkpoints import lost_checkpoints
from gateway.books.ledger.poster import parked_records
from gateway.books.ledger.queries.journal import last_number, log_positions, snapshot, transactions_for_events
from gateway.books.ledger.queries.lost_facts import match_lost_facts, moves_same_money
from gateway.books.ledger.rules import versions
from gateway.books.ledger.rules.facts import Fact, UnpostableRecord, facts_of
from gateway.books.ledger.rules.post import post
from gateway.core.errors import Refusal
from gateway.core.findings import Finding
from gateway.events.books_records import AnyRecord
from gateway.events.log import Log, LogEntry, UnreadableEntry, read_pages, subject_of
from gateway.storage.database import Database

PAGE_RECORDS = 2_000

_UNBALANCED = """
SELECT coalesce(event_id, 'transaction ' || number), sums.currency, sum
FROM (SELECT number, currency, sum(amount) FROM all_entries WHERE period = $1 GROUP BY 1, 2) AS sums
LEFT JOIN transactions USING (number) WHERE sum <> 0 OR period IS DISTINCT FROM $1
"""
_CHANGED_TOTALS = """
SELECT account, holder, currency
FROM (SELECT account, holder, currency, sum(amount), count(*)
      FROM all_entries WHERE period = $1 GROUP BY 1, 2, 3) AS present
FULL JOIN (SELECT * FROM period_totals WHERE period = $1) AS closed USING (account, holder, currency)
WHERE (sum, count) IS DISTINCT FROM (amount, entries)
"""


def _finding(rule: str, event_id: str, detail: str) -> Finding:
    """A finding whose subject is the event id's payment or other object, since that is what `explain` takes."""
    subject, fact = event_ids.split_subject(event_id)
    return Finding(rule, subject, f"{fact}: {detail}" if fact else detail)


async def entries_balance(books: Database) -> AsyncIterator[Finding]:
    """Each transaction sums to zero in each currency, and a closed day still has the totals that it closed with."""
    days = "SELECT period, period IN (SELECT period FROM totalled_periods) FROM periods ORDER BY 1"
    for day, is_totalled in await books.fetch(days):
        for subject, currency, excess in await books.fetch(_UNBALANCED, day):
            if excess:
                yield _finding("transaction_unbalanced", subject, f"its {currency} entries sum to {excess}")
            else:
                yield _finding("entry_stray", subject, f"it has entries in {day}, and is no transaction of that period")
        for account, holder, currency in await books.fetch(_CHANGED_TOTALS, day) if is_totalled else ():
            detail = f"the {currency} entries of {account} {holder} differ from their total at the close"
            yield Finding("closed_period_changed", str(day), detail)


async def nothing_is_parked(books: Database) -> AsyncIterator[Finding]:
    for each in await parked_records.list_waiting(books):
        yield Finding("record_parked", each.subject, f"{each.log}, position {each.position}: {each.cause}")


async def ledger_follows_the_logs(books: Database, logs: Sequence[Log]) -> AsyncIterator[Finding]:
    """Each money fact up to the checkpoints has the transaction that its rules give, and there is no other."""
    async with snapshot(books) as connection:
        positions = await log_positions(connection)
        parked = await parked_records.unposted_keys(connection)
        last = await last_number(connection)
    for name in await lost_checkpoints(books, logs):
        yield Finding("log_went_back", name, "it lacks the last record that was posted from it, so posting has stopped")
    comparison = _LogComparison(books, last)
    for source in logs:
        async for page in read_pages(source, 0, positions.get(source.name, 0), PAGE_RECORDS):
            passed = [each for each in page if (source.name, each.position, subject_of(each)) not in parked]
            async for finding in comparison.compare(passed):
                yield finding
    number = 0
    while (number := comparison.explained.find(0, number + 1)) > 0:
        if event_id := await books.value("SELECT event_id FROM transactions WHERE number = $1", number):
            yield _finding("transaction_without_record", event_id, "no record in any log accounts for it")
        else:
            yield Finding("transaction_removed", f"transaction {number}", "later ones exist, and this one does not")


class _LogComparison:
    """Posts each record again, compares the result with the ledger, and marks the transactions that it has seen."""

    def __init__(self, books: Database, last: int) -> None:
        self.explained = bytearray(last + 1)  # a flag for each transaction number
        self._books = books
        self._rulebooks = versions.RulebookCache(books)

    async def compare(self, page: Sequence[LogEntry | UnreadableEntry]) -> AsyncIterator[Finding]:
        unmatched: dict[str, AnyRecord] = {}
        for entry in page:
            if isinstance(entry, LogEntry):  # the log's own checks report a record that cannot be read
                try:
                    unmatched |= {fact.event_id: entry.record for fact in facts_of(entry.record)}
                except UnpostableRecord as fault:
                    yield Finding("record_unposted", entry.record.subject.id, f"it is not parked, though {fault}")
        re_reported: list[Fact] = []  # the same money with another time or `seq`, which only a restore excuses
        for posted in await transactions_for_events(self._books, list(unmatched)):
            stored, event_id = posted.transaction, posted.transaction.fact.event_id
            record = unmatched.pop(event_id)
            if posted.number < len(self.explained):
                self.explained[posted.number] = 1
            try:
                expected = post(record, await self._rulebooks.load(stored.rules), stored.period)
            except (Refusal, UnpostableRecord) as fault:
                yield _finding("transaction_differs", event_id, str(fault))
                continue
            if stored not in expected:
                re_reported += (alike := [each.fact for each in expected if moves_same_money(stored, each)])
                if not alike:
                    yield _finding(
                        "transaction_differs", event_id, f"it is not what {stored.rules} makes of its record"
                    )
        lost = await match_lost_facts(self._books, re_reported) if re_reported else {}
        for fact in re_reported:
            if fact.event_id not in lost:
                yield _finding(
                    "transaction_differs", fact.event_id, "its record has another time or number than it has"
                )
        for event_id in unmatched:
            yield _finding("record_unposted", event_id, "the poster has passed its record, and it has no transaction")
