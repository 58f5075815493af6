"""Closes what is pending through the api, by a line or by its absence, and looks again at lines that did not match."""

from collections.abc import Collection, Sequence

from gateway.books.settlement import index
from gateway.books.settlement.matcher import Matcher
from gateway.books.settlement.matching import FiledLine, Finding, Known, judge
from gateway.books.settlement.recording import BROKEN, Changes
from gateway.core.clock import iso
from gateway.core.errors import Unavailable
from gateway.core.ids import created_ms
from gateway.events.transitions import MAX_TRANSITIONS, Absent, Verdict
from gateway.storage.schema import Connection

MAX_ROUNDS = 10  # one line can wait on another: a payment, then its chargeback, then that one's reversal

_REFUSALS: Collection[Verdict] = ("contradicted", "proves_nothing", "unmatched")
# A line whose break has been resolved is left alone, because a correction has accounted for its money.
_UNSETTLED_LINES = f"""
SELECT * FROM settlement_lines line WHERE state IN ('waiting', 'unmatched', 'disputed') AND id > $1
  AND provider = ANY($2::text[])
  AND (state = 'waiting' OR (SELECT state FROM breaks WHERE withdrawn_ms IS NULL
                             AND id = 'line_' || lpad(line.id::text, 12, '0')) = 'open')
ORDER BY id LIMIT {MAX_TRANSITIONS}
"""
_COVERED = """
SELECT lower(span), upper(span)
FROM unnest((SELECT range_agg(covers) FROM settlement_batches WHERE provider = $1)) AS span
WHERE NOT EXISTS (SELECT FROM settlement_batches WHERE provider = $1 AND importing IS NOT NULL)
"""
# Not absent: what a line was judged against, what any line that is still in question has a reference of, and what an
# unmatched line of the same amount could be under a name we never learned.
_UNMENTIONED = """
WITH odd AS MATERIALIZED (
    SELECT * FROM settlement_lines line WHERE state IN ('waiting', 'unmatched', 'disputed') AND provider = $1
      AND type <> 'refund_reversal'
      AND (state <> 'unmatched' OR (SELECT state FROM breaks WHERE withdrawn_ms IS NULL
                                    AND id = 'line_' || lpad(line.id::text, 12, '0')) = 'open')
), pending AS (
    SELECT * FROM settlement_items WHERE state = 'pending' AND provider = $1 AND asked_through_ms < $2
), named AS (
    SELECT name FROM pending, unnest(ARRAY[id, provider_ref, charge]) AS name WHERE name <> ''
    INTERSECT SELECT unnest(ARRAY[item, reference, provider_ref, payment_ref]) FROM odd
)
SELECT id FROM pending
WHERE id NOT IN (TABLE named) AND provider_ref NOT IN (TABLE named)
  AND (kind <> 'capture' OR charge NOT IN (TABLE named))
  AND (currency, amount) NOT IN (
      SELECT currency, abs(gross) FROM odd
      WHERE state = 'unmatched' AND reference = '' AND type IN ('payment', 'refund', 'unknown'))
"""
_ASKED = "UPDATE settlement_items SET asked_through_ms = $2 WHERE id = ANY($1::text[])"
_RELEASABLE = "UPDATE expected_deposits SET release_at_ms = 0 WHERE batch = ANY($1::bigint[])"


def classify(lines: Sequence[FiledLine], known: Known) -> list[Finding]:
    """In order, so that of two lines for one item the first settles it."""
    findings = []
    for line in lines:
        findings.append(found := judge(line, known))
        if found.state == "matched" and found.item:
            known.settled[found.item.id, line.type] = line.id
    return findings


async def review_page(matcher: Matcher, connection: Connection, providers: Sequence[str], after: int) -> int | None:
    """Reviews the next lines after an id, and returns the id to go on from, if any. With the api down they wait."""
    lines = [FiledLine(*row) for row in await connection.fetch(_UNSETTLED_LINES, after, providers)]
    last = lines[-1].id if len(lines) == MAX_TRANSITIONS else None
    for _ in range(MAX_ROUNDS):
        if not (lines := lines and await _round(matcher, connection, lines)):
            break
    return last


async def _round(matcher: Matcher, connection: Connection, lines: list[FiledLine]) -> list[FiledLine]:
    """Returns the lines that another round might yet match."""
    await index.catch_up(connection, matcher.logs, matcher.clock.now_ms())
    findings = list(zip(lines, classify(lines, await index.look_up(connection, lines)), strict=True))
    has_matched = any(found.state == "matched" for _, found in findings)
    await _record(matcher, connection, [(line, found) for line, found in findings if found.ask is None])
    asking = [(line, found) for line, found in findings if found.ask]
    verdicts = await matcher.tell_api([found.ask for _, found in asking if found.ask]) if asking else []
    if has_matched or "applied" in verdicts:
        return [line for line in lines if line.state != "matched"]
    if "try_again" not in verdicts:  # or else a refusal may be for want of what the api could not yet do
        refused = [each for each, verdict in zip(asking, verdicts, strict=True) if verdict in _REFUSALS]
        await _record(matcher, connection, refused)
    return [line for (line, _), verdict in zip(asking, verdicts, strict=True) if verdict == "already_so"]


async def _record(matcher: Matcher, connection: Connection, findings: Sequence[tuple[FiledLine, Finding]]) -> None:
    news = [(line, to) for line, to in findings if (line.state, line.item) != (to.state, to.item and to.item.id)]
    if not news:
        return
    async with connection.transaction():
        # Locked, so that a break is either resolved or withdrawn.
        sql = "SELECT id, state FROM breaks WHERE id = ANY($1::text[]) AND withdrawn_ms IS NULL FOR UPDATE"
        rows = await connection.fetch(sql, [line.name for line, _ in news if line.state in BROKEN])
        resolved = {name for name, state in rows if state != "open"}
        changes = Changes(matcher.clock.now_ms())
        for line, found in news:
            if line.name not in resolved:
                changes.move(line, found)
        await changes.update(connection)
        await connection.execute(_RELEASABLE, list({line.batch for line, _ in news if line.state == "matched"}))


async def report_absences(matcher: Matcher, connection: Connection, provider: str) -> int:
    """Tells the api of pending operations that the files cover and do not mention. Returns how many that ended."""
    spans = await connection.fetch(_COVERED, provider)
    pending = await connection.fetch(_UNMENTIONED, provider, spans[-1][1]) if spans else []
    finality_ms, ended = matcher.providers[provider].capabilities.finality_s * 1_000, 0
    for from_ms, through_ms in spans:
        ids = [name for (name,) in pending if from_ms <= created_ms(name) <= through_ms - finality_ms]
        evidence = f"the files from {iso(from_ms)} to {iso(through_ms)}"
        for start in range(0, len(ids), MAX_TRANSITIONS):
            some = ids[start : start + MAX_TRANSITIONS]
            verdicts = await matcher.tell_api([Absent(provider, name, evidence, through_ms // 1_000) for name in some])
            told = [name for name, verdict in zip(some, verdicts, strict=True) if verdict != "try_again"]
            await connection.execute(_ASKED, told, through_ms)
            ended += verdicts.count("applied")
    return ended


async def review(matcher: Matcher, connection: Connection, provider: str) -> str | None:
    """All of one provider's. Returns what kept it from finishing, if anything did; the scheduler then goes on."""
    try:
        after: int | None = 0
        while after is not None:
            after = await review_page(matcher, connection, [provider], after)
        await report_absences(matcher, connection, provider)
    except Unavailable as fault:
        return str(fault)
    return None
