"""Writes what was found of some lines: their rows, their records in the books' log and their breaks, all or none."""

from collections.abc import Mapping, Sequence

from msgspec.structs import astuple

from gateway.books.breaks import NewBreak, open_breaks, redescribe_breaks, withdraw_breaks
from gateway.books.ledger.input import books_log
from gateway.books.settlement.reconciliation import operation_index
from gateway.books.settlement.reconciliation.rules import (
    LINE_COLUMNS,
    MatchResult,
    SettlementItem,
    SettlementLine,
    missing_reversal,
)
from gateway.core.money import format_money
from gateway.events.books_records import MovementRecord, RecordSubject
from gateway.storage.connection import Connection

BREAK_STATES = ("unmatched", "disputed")

_SETTLES: Mapping[str, tuple[str, int]] = {
    # type of line: the movement, and the sign that makes its amount of the line's gross
    "payment": ("payment_settled", 1),
    "refund": ("refund_settled", -1),
    "refund_reversal": ("refund_settled", -1),
    "chargeback": ("dispute_settled", -1),
    "chargeback_reversal": ("dispute_settled", -1),
}
_UPDATE = """
UPDATE settlement_lines SET state = new.state, item = new.item, seq = new.seq
FROM unnest($1::bigint[], $2::text[], $3::text[], $4::integer[]) AS new (line, state, item, seq) WHERE id = new.line
"""
_UNRETURNED = f"""
SELECT {LINE_COLUMNS} FROM settlement_lines debit
WHERE state = 'matched' AND type IN ('refund', 'chargeback') AND item = ANY(ARRAY(
    SELECT item FROM settlement_lines
    WHERE batch = ANY($1::bigint[]) AND state = 'removed' AND type IN ('refund_reversal', 'chargeback_reversal')))
  AND (SELECT state FROM settlement_items WHERE id = debit.item) IN ('undone', 'failed')
  AND (SELECT count(*) FROM settlement_lines WHERE item = debit.item AND state = 'matched') = 1
"""
_OPEN_CONTRADICTIONS = "SELECT id FROM breaks WHERE id = ANY($1::text[]) AND withdrawn_ms IS NULL AND state = 'open'"


class LineChanges:
    """What moving some lines from one state to another does to the books."""

    def __init__(self, now_ms: int) -> None:
        self._now_ms = now_ms
        self._lines: list[SettlementLine] = []
        self._records: list[MovementRecord] = []
        self._opened: list[NewBreak] = []
        self._redescribed: list[NewBreak] = []
        self._withdrawn: list[str] = []
        self._disputed: list[str] = []

    def move(self, line: SettlementLine, to: MatchResult, settled: SettlementItem | None = None) -> None:
        """`settled` is the item of a line that was matched."""
        self._lines.append(line)
        stays_broken = line.state in BREAK_STATES and to.state in BREAK_STATES  # its break keeps its owner and its age
        if line.state != "waiting" and not stays_broken:
            self._post(line, settled, -1)
            if line.state in BREAK_STATES:
                self._withdrawn.append(line.name)
        line.state = to.state
        if to.state != "removed":
            line.item = to.item.id if to.item else None
        if to.state == "matched":
            self._post(line, to.item, 1)
        elif to.state in BREAK_STATES:
            if not stays_broken:
                self._post(line, None, 1)
            (self._redescribed if stays_broken else self._opened).append(_break_for(line, to))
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
            await connection.execute(_UPDATE, *zip(*rows, strict=True))
            await self._write(connection)

    async def _write(self, connection: Connection) -> None:
        if self._disputed:  # the line's break, which has the money, takes the place of the provider's contradiction
            found = await connection.fetch(
                _OPEN_CONTRADICTIONS, [*map(operation_index.contradiction_id, self._disputed)]
            )
            self._withdrawn += [name for (name,) in found]
        await withdraw_breaks(connection, self._withdrawn, self._now_ms)
        await open_breaks(connection, self._opened, self._now_ms)
        await redescribe_breaks(connection, self._redescribed)
        await books_log.append(connection, self._records)

    def _post(self, line: SettlementLine, item: SettlementItem | None, sign: int) -> None:
        fee = cost = 0
        if item is not None:
            kind, direction = _SETTLES[line.type]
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


def _break_for(line: SettlementLine, found: MatchResult) -> NewBreak:
    gross, cost = format_money(line.gross, line.currency), format_money(line.cost, line.currency)
    refs = ", ".join(filter(None, (line.provider_ref, line.reference, line.payment_ref))) or "no reference"
    text = f"{line.run}, line {line.number}: {line.label or line.type} of {gross}, costing {cost} ({refs})"
    net, about = line.gross - line.cost, found.item.charge if found.item else ""
    return NewBreak(line.name, "settlement", line.provider, line.currency, net, found.cause, text, about)


async def dispute_unreversed_debits(connection: Connection, batches: Sequence[int], now_ms: int) -> None:
    """Makes a break of each debit for what was undone, if a restatement of these batches took its reversal away."""
    lines = [SettlementLine(*row) for row in await connection.fetch(_UNRETURNED, batches)]
    items = await operation_index.items_by_id(connection, [line.item for line in lines if line.item])
    changes = LineChanges(now_ms)
    for line in lines:
        item = items[line.item or ""]
        changes.move(line, missing_reversal(item), item)
    await changes.update(connection)


async def reverse_lines(connection: Connection, lines: Sequence[SettlementLine], now_ms: int) -> None:
    """Reverses lines that a restatement no longer has. What they had settled is awaited again."""
    ids = [line.item for line in lines if line.item and line.state == "matched"]
    items = await operation_index.items_by_id(connection, ids)
    changes = LineChanges(now_ms)
    for line in lines:
        changes.move(line, MatchResult("removed"), items[line.item] if line.item and line.state == "matched" else None)
    await changes.update(connection)
    await connection.execute("INSERT INTO unsettled_items SELECT unnest($1::text[]) ON CONFLICT DO NOTHING", ids)
