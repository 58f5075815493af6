"""Closes through the api what a line shows to be no longer pending, and looks again at lines that did not match."""

from collections.abc import Collection, Sequence

from gateway.books.settlement.reconciliation import operation_index
from gateway.books.settlement.reconciliation.absent_operations import report_absences
from gateway.books.settlement.reconciliation.matcher import Matcher
from gateway.books.settlement.reconciliation.results import BREAK_STATES, LineChanges
from gateway.books.settlement.reconciliation.rules import (
    LINE_COLUMNS,
    MatchCandidates,
    MatchResult,
    SettlementLine,
    match_line,
)
from gateway.core.errors import Unavailable
from gateway.events.settlement_evidence import MAX_TRANSITIONS, TransitionVerdict
from gateway.storage.connection import Connection

MAX_ROUNDS = 10  # one line can wait on another: a payment, then its chargeback, then that one's reversal

_REFUSALS: Collection[TransitionVerdict] = ("contradicted", "proves_nothing", "unmatched")
# A line whose break has been resolved is left alone, because a correction has accounted for its money.
_UNSETTLED_LINES = f"""
SELECT {LINE_COLUMNS} FROM settlement_lines line WHERE state IN ('waiting', 'unmatched', 'disputed') AND id > $1
  AND provider = ANY($2::text[])
  AND (state = 'waiting' OR (SELECT state FROM breaks WHERE withdrawn_ms IS NULL
                             AND id = 'line_' || lpad(line.id::text, 12, '0')) = 'open')
ORDER BY id LIMIT {MAX_TRANSITIONS}
"""
_RELEASABLE = "UPDATE expected_deposits SET release_at_ms = 0 WHERE batch = ANY($1::bigint[])"


def match_lines(lines: Sequence[SettlementLine], candidates: MatchCandidates) -> list[MatchResult]:
    """In order, so that of two lines for one item the first settles it."""

    def settle(line: SettlementLine) -> MatchResult:
        found = match_line(line, candidates)
        if found.state == "matched" and found.item:
            candidates.settled[found.item.id, line.type] = line.id
        return found

    findings = [settle(line) for line in lines]
    # A debit for what was undone matches only with its reversal, which a file has further down.
    return [settle(line) if found.state == "disputed" else found for line, found in zip(lines, findings, strict=True)]


async def rematch_page(matcher: Matcher, connection: Connection, providers: Sequence[str], after: int) -> int | None:
    """Reviews the next lines after an id, and returns the id to go on from, if any. With the api down they wait."""
    lines = [SettlementLine(*row) for row in await connection.fetch(_UNSETTLED_LINES, after, providers)]
    last = lines[-1].id if len(lines) == MAX_TRANSITIONS else None
    for _ in range(MAX_ROUNDS):
        if not (lines := lines and await _round(matcher, connection, lines)):
            break
    return last


async def _round(matcher: Matcher, connection: Connection, lines: list[SettlementLine]) -> list[SettlementLine]:
    """Returns the lines that another round might yet match."""
    await operation_index.catch_up(connection, matcher.logs, matcher.clock.now_ms())
    findings = list(
        zip(lines, match_lines(lines, await operation_index.find_candidates(connection, lines)), strict=True)
    )
    has_matched = any(found.state == "matched" for _, found in findings)
    await _record(matcher, connection, [(line, found) for line, found in findings if found.evidence is None])
    asking = [(line, found) for line, found in findings if found.evidence]
    verdicts = await matcher.send_evidence([found.evidence for _, found in asking if found.evidence]) if asking else []
    if has_matched or "applied" in verdicts:
        return [line for line in lines if line.state != "matched"]
    if "try_again" not in verdicts:  # or else a refusal may be for want of what the api could not yet do
        refused = [each for each, verdict in zip(asking, verdicts, strict=True) if verdict in _REFUSALS]
        await _record(matcher, connection, refused)
    return [line for (line, _), verdict in zip(asking, verdicts, strict=True) if verdict == "already_so"]


async def _record(
    matcher: Matcher, connection: Connection, findings: Sequence[tuple[SettlementLine, MatchResult]]
) -> None:
    news = [(line, to) for line, to in findings if (line.state, line.item) != (to.state, to.item and to.item.id)]
    if not news:
        return
    async with connection.transaction():
        # Locked, so that a break is either resolved or withdrawn.
        sql = "SELECT id, state FROM breaks WHERE id = ANY($1::text[]) AND withdrawn_ms IS NULL FOR UPDATE"
        rows = await connection.fetch(sql, [line.name for line, _ in news if line.state in BREAK_STATES])
        resolved = {name for name, state in rows if state != "open"}
        changes = LineChanges(matcher.clock.now_ms())
        for line, found in news:
            if line.name not in resolved:
                changes.move(line, found)
        await changes.update(connection)
        await connection.execute(_RELEASABLE, list({line.batch for line, _ in news if line.state == "matched"}))


async def rematch_all(matcher: Matcher, connection: Connection, provider: str) -> str | None:
    """All of one provider's. Returns what kept it from finishing, if anything did; the scheduler then goes on."""
    try:
        after: int | None = 0
        while after is not None:
            after = await rematch_page(matcher, connection, [provider], after)
        await report_absences(matcher, connection, provider)
    except Unavailable as fault:
        return str(fault)
    return None
