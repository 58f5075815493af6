"""The console's backlogs and their ages: payments in `processing`, records not yet posted, and open breaks."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import partial

from msgspec import Struct

from gateway.books.ledger.queries.journal import log_positions
from gateway.core.clock import real_ms
from gateway.events.objects import Status
from gateway.inspection.traffic import TimeBuckets, first_since, record_time, sample
from gateway.payments.store.current import read_payments
from gateway.storage.database import Database

MAX_COUNTED = 100_000  # in one store. Beyond it the exact number changes nothing that an operator would do
MAX_LOST_CALLS = 5_000  # on one shard. Each is read from the log, and only a stopped resolver leaves many
BUDGET_BATCHES = 2_000  # of the poster's, read for one chart
MINUTE_MS, HOUR_MS = 60_000, 3_600_000
PROCESSING_BANDS = {
    "< 1 min": 0,
    "1-10 min": MINUTE_MS,
    "10-60 min": 10 * MINUTE_MS,
    "1-24 h": HOUR_MS,
    "> 24 h": 24 * HOUR_MS,
}
BREAK_BANDS = {"< 1 day": 0, "1-2 days": 24 * HOUR_MS, "2-7 days": 48 * HOUR_MS, "> 7 days": 168 * HOUR_MS}

# An attempt whose call is still within its deadline has `pending_since_ms` in the future, and is left out.
_PROCESSING_BY_AGE = f"""
SELECT width_bucket($1 - pending_since_ms, $2::bigint[]), count(*), min(pending_since_ms) FROM (
    SELECT pending_since_ms FROM intents WHERE inquire_at_ms IS NOT NULL AND status = 'processing'
    AND pending_since_ms <= $1 LIMIT {MAX_COUNTED}
) AS waiting GROUP BY 1
"""
# Past their deadline with no outcome, as when the api died, and not yet given a timer by the resolver.
_LOST_CALLS = f"""
SELECT intent FROM calls_in_flight, unnest(intents, seqs) AS call (intent, seq)
WHERE due_real_ms <= $1 AND (SELECT true FROM log WHERE object_id = call.intent AND log.seq = call.seq + 1) IS NULL
LIMIT {MAX_LOST_CALLS}
"""
_COUNT_UNPOSTED = (
    f"SELECT count(*) FROM (SELECT FROM log WHERE position > $1 ORDER BY position LIMIT {MAX_COUNTED}) AS unread"
)
_POSTING_LAGS = """
SELECT posted_ms, posted_ms - (SELECT at_ms FROM transactions WHERE number = first) FROM journal
WHERE run = ANY($1::bigint[]) AND transactions > 0
"""
_BREAKS_BY_AGE = """
SELECT width_bucket(greatest($1 - opened_ms, 0), $2::bigint[]), currency, count(*), sum(abs(amount))
FROM breaks WHERE state = 'open' GROUP BY 1, 2 ORDER BY 1, 2
"""


class ProcessingBacklog(Struct, frozen=True):
    by_age: dict[str, int]
    oldest_ms: int | None
    capped: bool


class PostingBacklog(Struct, frozen=True):
    records: int
    parked: int
    oldest_ms: int | None
    capped: bool


class BreakBand(Struct, frozen=True):
    count: int
    value: dict[str, int]  # by currency, whatever the breaks' signs


async def processing_backlog(shards: Sequence[Database], now_ms: int) -> ProcessingBacklog:
    names, by_age, since, capped = list(PROCESSING_BANDS), dict.fromkeys(PROCESSING_BANDS, 0), [], False
    for shard in shards:
        rows = await shard.fetch(_PROCESSING_BY_AGE, now_ms, list(PROCESSING_BANDS.values()))
        capped |= sum(row[1] for row in rows) == MAX_COUNTED
        for band, count, oldest_ms in rows:
            by_age[names[band - 1]] += count
            since.append(oldest_ms)
        lost = [intent_id for (intent_id,) in await shard.fetch(_LOST_CALLS, real_ms())]
        capped |= len(lost) == MAX_LOST_CALLS
        for payment in await read_payments(shard, lost) if lost else ():
            if payment.intent.status is Status.PROCESSING and (since_ms := payment.intent.pending_since_ms):
                by_age[names[bisect_right(list(PROCESSING_BANDS.values()), max(now_ms - since_ms, 0)) - 1]] += 1
                since.append(since_ms)
    return ProcessingBacklog(by_age, min(since, default=None), capped)


async def posting_backlog(books: Database, shards: Sequence[Database]) -> PostingBacklog:
    positions = await log_positions(books)
    [(parked, parked_ms)] = await books.fetch("SELECT count(*), min(since_ms) FROM parked WHERE waits")
    counts, since = [], [parked_ms]
    for log in (*shards, books):
        counts.append(count := await log.value(_COUNT_UNPOSTED, position := positions.get(log.name, 0)))
        since.append(count and await record_time(log, position + 1))
    return PostingBacklog(sum(counts), parked, min(filter(None, since), default=None), MAX_COUNTED in counts)


async def posting_lag(books: Database, buckets: TimeBuckets) -> list[int | None]:
    """For each step, the longest that a sampled batch's first record waited for the poster, in milliseconds."""
    last = await books.value("SELECT coalesce(max(run), 0) FROM journal")
    posted_at = partial(books.value, "SELECT posted_ms FROM journal WHERE run >= $1 ORDER BY run LIMIT 1")
    runs = range(await first_since(buckets.start_ms, last, posted_at), last + 1)
    worst: list[int | None] = [None] * buckets.steps
    for posted_ms, lag_ms in await books.fetch(_POSTING_LAGS, sample(runs, max(1, -(-len(runs) // BUDGET_BATCHES)))):
        if (step := buckets.step_of(posted_ms)) is not None:
            worst[step] = max(worst[step] or 0, lag_ms)
    return worst


async def breaks_by_age(books: Database, now_ms: int) -> dict[str, BreakBand]:
    rows = await books.fetch(_BREAKS_BY_AGE, now_ms, list(BREAK_BANDS.values()))
    return {
        name: BreakBand(
            sum(row[2] for row in rows if row[0] == band), {row[1]: int(row[3]) for row in rows if row[0] == band}
        )
        for band, name in enumerate(BREAK_BANDS, 1)
    }
