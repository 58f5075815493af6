"""Replays the whole ledger from the logs, and reports each difference. It ignores what is posted after it starts."""

import contextlib
from collections import Counter
from collections.abc import Callable, Sequence

from msgspec import Struct

from gateway.books.ledger.chart_of_accounts import full_account_name
from gateway.books.ledger.poster import parked_records
from gateway.books.ledger.queries.journal import last_number, last_run, log_positions, snapshot
from gateway.books.ledger.queries.trial_balance import account_balances
from gateway.books.replay.journal_replay import PAGE_RECORDS, JournalReplayer, ReplayDifference
from gateway.books.replay.scratch import ReplayScratch
from gateway.events.log import Log, read_pages, subject_of
from gateway.storage.database import Database


class ReplayReport(Struct, frozen=True):
    records: int
    transactions: int
    parked: int  # these are not posted yet, and do not count as differences
    differences: int
    examples: list[ReplayDifference]


async def replay(
    books: Database, logs: Sequence[Log], progress: Callable[[int, int], None] = lambda done, total: None
) -> ReplayReport:
    async with snapshot(books) as connection:
        end_run, end_number = await last_run(connection), await last_number(connection)
        ends = await log_positions(connection)
        parked, waiting = (
            await parked_records.unposted_keys(connection),
            len(await parked_records.list_waiting(connection)),
        )
        booked = Counter({row[:3]: row[3] for row in await account_balances(connection)})
    sums: Counter[tuple[str, str, str]] = Counter()
    transactions = 0
    with contextlib.closing(ReplayScratch()) as scratch:
        replayer = JournalReplayer(books, logs, scratch)
        found = replayer.differences
        async for page in replayer.through(end_run):
            transactions += len(page)
            for line in (line for each in page for line in each.transaction.lines):
                sums[line.account, line.holder, line.currency] += line.amount
            progress(replayer.number, end_number)
        for log in logs:
            for first, last in scratch.gaps(log.name, ends.get(log.name, 0)):
                async for passed in read_pages(log, first - 1, last, min(last - first + 1, PAGE_RECORDS)):
                    for entry in (it for it in passed if (log.name, it.position, subject_of(it)) not in parked):
                        where = f"{log.name}, position {entry.position}"
                        found.add(
                            subject_of(entry), f"the poster passed its record at {where}, and never journalled it"
                        )
    if replayer.number != end_number:
        found.add("journal", f"it ends at transaction {replayer.number}, and the ledger at {end_number}")
    for key in sorted(booked.keys() | sums.keys()):
        if booked[key] != sums[key]:
            detail = f"its {key[2]} balance is {booked[key]} in the ledger, and {sums[key]} in the replay"
            found.add(full_account_name(*key[:2]), detail)
    return ReplayReport(replayer.records, transactions, waiting, found.count, found.examples)
