"""The matcher: reconciles settlement lines by the rules in `rules.py`, and records each result in the books.

A matched line is posted as settled. An unmatched or disputed line is posted to the break account, and opens a break.
A line that changes state, or that a restatement removes, has its earlier posting reversed.
"""

import contextlib
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import astuple

from adapters.registry import ConnectedProvider, connected_providers
from gateway.books.breaks.register import NewBreak, open_breaks, redescribe_breaks, withdraw_breaks
from gateway.books.ledger.input import books_log
from gateway.books.ledger.input.logs import follow_logs, open_logs
from gateway.books.settlement.reconciliation import operation_index
from gateway.books.settlement.reconciliation.evidence import SendEvidence, report_absences, send_evidence
from gateway.books.settlement.reconciliation.rules import (
    BREAK_STATES,
    LINE_COLUMNS,
    MatchResult,
    SettlementItem,
    SettlementLine,
    match_lines,
    missing_reversal,
)
from gateway.core.clock import Clock
from gateway.core.errors import Unavailable
from gateway.core.money import format_money
from gateway.core.settings import Settings, required
from gateway.events.books_records import MovementRecord, RecordSubject
from gateway.events.log import Log
from gateway.events.settlement_evidence import MAX_TRANSITIONS, TransitionVerdict
from gateway.storage.connection import Connection
from gateway.storage.database import Database
from gateway.storage.stores import books_database

MAX_ROUNDS = 10  # one line can wait on another: a payment, then its chargeback, then that one's reversal

_REFUSED_VERDICTS: Collection[TransitionVerdict] = ("contradicted", "proves_nothing", "unmatched")
# A line whose break has been resolved is left alone, because a correction has accounted for its money.
_EXCEPTION_LINES = f"""
SELECT {LINE_COLUMNS} FROM settlement_lines line WHERE state IN ('waiting', 'unmatched', 'disputed') AND id > $1
  AND provider = ANY($2::text[])
  AND (state = 'waiting' OR (SELECT state FROM breaks WHERE withdrawn_ms IS NULL
                             AND id = 'line_' || lpad(line.id::text, 12, '0')) = 'open')
ORDER BY id LIMIT {MAX_TRANSITIONS}
"""
_LOCK_BREAKS = "SELECT id, state FROM breaks WHERE id = ANY($1::text[]) AND withdrawn_ms IS NULL FOR UPDATE"
_MARK_RELEASABLE = "UPDATE expected_deposits SET release_at_ms = 0 WHERE batch = ANY($1::bigint[])"

_POSTINGS: Mapping[str, tuple[str, int]] = {
    # type of line: the kind of record that it posts, and the sign that turns the line's gross into that record's amount
    "payment": ("payment_settled", 1),
    "refund": ("refund_settled", -1),
    "refund_reversal": ("refund_settled", -1),
    "chargeback": ("dispute_settled", -1),
    "chargeback_reversal": ("dispute_settled", -1),
}
_UPDATE_LINES = """
UPDATE settlement_lines SET state = new.state, item = new.item, seq = new.seq
FROM unnest($1::bigint[], $2::text[], $3::text[], $4::integer[]) AS new (line, state, item, seq) WHERE id = new.line
"""
_UNREVERSED_DEBITS = f"""
SELECT {LINE_COLUMNS} FROM settlement_lines debit
WHERE state = 'matched' AND type IN ('refund', 'chargeback') AND item = ANY(ARRAY(
    SELECT item FROM settlement_lines
    WHERE batch = ANY($1::bigint[]) AND state = 'removed' AND type IN ('refund_reversal', 'chargeback_reversal')))
  AND (SELECT state FROM settlement_items WHERE id = debit.item) IN ('undone', 'failed')
  AND (SELECT count(*) FROM settlement_lines WHERE item = debit.item AND state = 'matched') = 1
"""
_AWAIT_AGAIN = "INSERT INTO unsettled_items SELECT unnest($1::text[]) ON CONFLICT DO NOTHING"
_OPEN_CONTRADICTIONS = "SELECT id FROM breaks WHERE id = ANY($1::text[]) AND withdrawn_ms IS NULL AND state = 'open'"


class Matcher(Struct, frozen=True):
    """What reconciliation works with. `logs` are the payment shards'."""

    books: Database
    logs: Sequence[Log]
    clock: Clock
    providers: Mapping[str, ConnectedProvider]
    send_evidence: SendEvidence


@contextlib.asynccontextmanager
async def open_matcher(
    settings: Settings, clock: Clock, *, bulk: bool = False, follows: bool = False
) -> AsyncIterator[Matcher]:
    """With `follows`, it reads the logs through Kafka if there is one. Otherwise it reads the shards directly."""
    link = required(settings.link, "link")
    opening = follow_logs(settings) if follows else open_logs(settings, bulk=bulk)
    async with books_database(settings, bulk=bulk) as books, opening as logs:
        shards = [each for each in logs if each.name != books_log.NAME]
        yield Matcher(books, shards, clock, connected_providers(settings), partial(send_evidence, link))


class LineChanges:
    """Collects what changing lines' states does to their rows, the books' log and breaks, for one transaction."""

    def __init__(self, now_ms: int) -> None:
        self._now_ms = now_ms
        self._lines: list[SettlementLine] = []
        self._records: list[MovementRecord] = []
        self._opened: list[NewBreak] = []
        self._redescribed: list[NewBreak] = []
        self._withdrawn: list[str] = []
        self._disputed: list[str] = []

    def apply(self, line: SettlementLine, to: MatchResult, matched_item: SettlementItem | None = None) -> None:
        """If the line was matched, give the item that it was matched to, so that its posting can be reversed."""
        self._lines.append(line)
        keeps_break = line.state in BREAK_STATES and to.state in BREAK_STATES  # and so its owner and its age
        if line.state != "waiting" and not keeps_break:
            self._post(line, matched_item, -1)
            if line.state in BREAK_STATES:
                self._withdrawn.append(line.name)
        line.state = to.state
        if to.state != "removed":
            line.item = to.item.id if to.item else None
        if to.state == "matched":
            self._post(line, to.item, 1)
        elif to.state in BREAK_STATES:
            if not keeps_break:
                self._post(line, None, 1)
            (self._redescribed if keeps_break else self._opened).append(_break_for(line, to))
            if to.item and to.item.state != "done":
                self._disputed.append(to.item.id)

    async def insert(self, connection: Connection) -> None:
        rows = map(astuple, self._lines)
        await connection.copy_records_to_table(
            "settlement_lines", records=rows, columns=SettlementLine.__struct_fields__
        )
        await self._write(connection)

    async def update(self, connection: Connection) -> None:
        if self._lines:
            rows = [(line.id, line.state, line.item, line.seq) for line in self._lines]
            await connection.execute(_UPDATE_LINES, *zip(*rows, strict=True))
            await self._write(connection)

    async def _write(self, connection: Connection) -> None:
        if self._disputed:  # the line's break has the amount, so it replaces any break for a contradicted outcome
            rows = await connection.fetch(
                _OPEN_CONTRADICTIONS, [*map(operation_index.contradiction_id, self._disputed)]
            )
            self._withdrawn += [name for (name,) in rows]
        await withdraw_breaks(connection, self._withdrawn, self._now_ms)
        await open_breaks(connection, self._opened, self._now_ms)
        await redescribe_breaks(connection, self._redescribed)
        await books_log.append(connection, self._records)

    def _post(self, line: SettlementLine, item: SettlementItem | None, sign: int) -> None:
        """Posts the line as its state now is or, with a `sign` of -1, reverses that posting."""
        fee = cost = 0
        if item is not None:
            kind, direction = _POSTINGS[line.type]
            amount, cost = direction * line.gross, line.cost
            fee = item.fee if amount > 0 else -item.fee
        elif line.state in BREAK_STATES:
            kind, amount = "line_unexplained", line.gross - line.cost
        elif line.type == "fee":
            kind, amount = "provider_charged", line.cost - line.gross
        else:
            return  # the bank's statement posts a payout, and what is carried stays in clearing
        if amount:
            line.seq += 1
            name = line.name
            record = MovementRecord(
                subject=RecordSubject(name, line.seq, item.merchant if item else ""),
                kind=kind,
                currency=line.currency,
                amount=sign * amount,
                fee=sign * fee,
                cost=sign * cost,
                provider=line.provider,
                about=item.id if item else name,
                at_ms=self._now_ms,
            )
            self._records.append(record)


def _break_for(line: SettlementLine, result: MatchResult) -> NewBreak:
    gross, cost = format_money(line.gross, line.currency), format_money(line.cost, line.currency)
    refs = ", ".join(filter(None, (line.provider_ref, line.reference, line.payment_ref))) or "no reference"
    text = f"{line.run}, line {line.number}: {line.label or line.type} of {gross}, costing {cost} ({refs})"
    net, about = line.gross - line.cost, result.item.charge if result.item else ""
    return NewBreak(line.name, "settlement", line.provider, line.currency, net, result.cause, text, about)


async def match_new_lines(connection: Connection, lines: Sequence[SettlementLine], now_ms: int) -> LineChanges:
    """For the caller to insert. A line that needs the api's verdict is left waiting, for `rematch_page`."""
    changes = LineChanges(now_ms)
    for line, result in await _match(connection, lines):
        changes.apply(line, MatchResult("waiting", result.item) if result.evidence else result)
    return changes


async def rematch_page(matcher: Matcher, connection: Connection, providers: Sequence[str], after: int) -> int | None:
    """Matches again the next lines that are waiting or are open breaks, and sends the api any evidence that they give.

    Returns the line id to pass as `after` for the next page, if there is one. With the api down, lines keep waiting.
    """
    lines = [SettlementLine(*row) for row in await connection.fetch(_EXCEPTION_LINES, after, providers)]
    last = lines[-1].id if len(lines) == MAX_TRANSITIONS else None
    for _ in range(MAX_ROUNDS):
        if not (lines := lines and await _rematch_round(matcher, connection, lines)):
            break
    return last


async def rematch_all(matcher: Matcher, connection: Connection, provider: str) -> str | None:
    """For one provider, and reports its absences too. Returns the outage that stopped it, if any."""
    try:
        after: int | None = 0
        while after is not None:
            after = await rematch_page(matcher, connection, [provider], after)
        await report_absences(connection, matcher.providers[provider], matcher.send_evidence)
    except Unavailable as fault:
        return str(fault)
    return None


async def reverse_lines(connection: Connection, lines: Sequence[SettlementLine], now_ms: int) -> None:
    """Reverses lines that a restatement no longer has. What they had settled is awaited again."""
    ids = [line.item for line in lines if line.item and line.state == "matched"]
    items = await operation_index.items_by_id(connection, ids)
    changes = LineChanges(now_ms)
    for line in lines:
        changes.apply(line, MatchResult("removed"), items[line.item] if line.item and line.state == "matched" else None)
    await changes.update(connection)
    await connection.execute(_AWAIT_AGAIN, ids)


async def dispute_unreversed_debits(connection: Connection, batches: Sequence[int], now_ms: int) -> None:
    """Makes a break of a failed refund's or won chargeback's debit, if a restatement has removed its reversal."""
    lines = [SettlementLine(*row) for row in await connection.fetch(_UNREVERSED_DEBITS, batches)]
    items = await operation_index.items_by_id(connection, [line.item for line in lines if line.item])
    changes = LineChanges(now_ms)
    for line in lines:
        item = items[line.item or ""]
        changes.apply(line, missing_reversal(item), item)
    await changes.update(connection)


async def _match(connection: Connection, lines: Sequence[SettlementLine]) -> list[tuple[SettlementLine, MatchResult]]:
    candidates = await operation_index.find_candidates(connection, lines)
    return list(zip(lines, match_lines(lines, candidates), strict=True))


async def _rematch_round(matcher: Matcher, connection: Connection, lines: list[SettlementLine]) -> list[SettlementLine]:
    """Returns the lines that another round might yet match."""
    await operation_index.catch_up(connection, matcher.logs, matcher.clock.now_ms())
    results = await _match(connection, lines)
    has_matched = any(result.state == "matched" for _, result in results)
    await _record_results(matcher, connection, [(line, result) for line, result in results if result.evidence is None])
    undecided = [(line, result) for line, result in results if result.evidence]
    evidence = [result.evidence for _, result in undecided if result.evidence]
    verdicts = await matcher.send_evidence(evidence) if evidence else []
    if has_matched or "applied" in verdicts:
        return [line for line in lines if line.state != "matched"]
    if "try_again" not in verdicts:  # otherwise a refusal may only follow from evidence that the api has yet to apply
        refused = [each for each, verdict in zip(undecided, verdicts, strict=True) if verdict in _REFUSED_VERDICTS]
        await _record_results(matcher, connection, refused)
    return [line for (line, _), verdict in zip(undecided, verdicts, strict=True) if verdict == "already_so"]


async def _record_results(
    matcher: Matcher, connection: Connection, results: Sequence[tuple[SettlementLine, MatchResult]]
) -> None:
    changed = [(line, to) for line, to in results if (line.state, line.item) != (to.state, to.item and to.item.id)]
    if not changed:
        return
    async with connection.transaction():
        # Locked, so that no break is both resolved by an operator and withdrawn here.
        rows = await connection.fetch(_LOCK_BREAKS, [line.name for line, _ in changed if line.state in BREAK_STATES])
        resolved = {name for name, state in rows if state != "open"}
        changes = LineChanges(matcher.clock.now_ms())
        for line, result in changed:
            if line.name not in resolved:
                changes.apply(line, result)
        await changes.update(connection)
        await connection.execute(_MARK_RELEASABLE, list({line.batch for line, _ in changed if line.state == "matched"}))
