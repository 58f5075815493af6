"""Lets two operators accept a settlement line whose amount differs from that of its payment, refund or dispute.

The line's net stays the same. The difference in its gross becomes part of the provider's cost, and the line is then
matched like any other: a pending payment succeeds, the fee is earned, and a restatement can still reverse it all.
"""

from collections.abc import Sequence

import asyncpg
from msgspec import Struct
from msgspec.structs import replace

from gateway.books.approvals.action import BooksAction
from gateway.books.approvals.signed_approvals import signed_content
from gateway.books.ledger.transaction import PostedBatch
from gateway.books.settlement.lock import lock_settlement_until_commit
from gateway.books.settlement.reconciliation import operation_index
from gateway.books.settlement.reconciliation.matcher import LineChanges
from gateway.books.settlement.reconciliation.rules import (
    BREAK_STATES,
    LINE_COLUMNS,
    MatchResult,
    SettlementLine,
    line_name,
    match_line,
)
from gateway.core.errors import Refusal
from gateway.core.money import format_money
from gateway.events.approvals import Approval
from gateway.operators.signatures import PublicKeys
from gateway.storage.connection import Connection

_LINE_POSTINGS = frozenset({"payment_settled", "refund_settled", "dispute_settled", "line_unexplained"})
_LINE = f"SELECT {LINE_COLUMNS} FROM settlement_lines WHERE id = $1"
_SET_GROSS = "UPDATE settlement_lines SET gross = $2, cost = cost + $2 - gross WHERE id = $1"
_ACCEPTED = """
SELECT line, gross, proposal, evidence FROM accepted_lines JOIN approvals USING (proposal) WHERE line = ANY($1::text[])
"""


class MismatchAcceptance(Struct, frozen=True):
    accepts: int  # the line's id
    provider: str
    item: str
    currency: str
    filed: int  # its gross in the file
    gross: int  # its item's amount, with the line's sign


async def prepare_acceptance(connection: Connection, break_id: str) -> MismatchAcceptance:
    """The terms on which a line could be accepted. Refuses one that differs in more than its amount."""
    digits = break_id.removeprefix("line_")
    is_line = digits.isdecimal() and len(break_id) == len(line_name(0))
    row = await connection.fetchrow(_LINE, int(digits)) if is_line else None
    if row is None or (line := SettlementLine(*row)).state not in BREAK_STATES:
        raise Refusal(None, f"{break_id} is not a settlement line that has a break. See `tillgate breaks list`.")
    candidates = await operation_index.find_candidates(connection, [line])
    result = match_line(line, candidates)
    if result.item is None or not result.expected_gross:
        raise Refusal(None, f"Only a line that differs in its amount alone can be accepted. {result.cause}".strip())
    corrected = match_line(replace(line, gross=result.expected_gross), candidates)
    if corrected.state != "matched" and not corrected.evidence:
        raise Refusal(None, f"It would not match with the right amount either. {corrected.cause}")
    return MismatchAcceptance(line.id, line.provider, result.item.id, line.currency, line.gross, result.expected_gross)


def _describe(terms: MismatchAcceptance) -> str:
    difference = terms.gross - terms.filed
    filed, gross, size = (format_money(each, terms.currency) for each in (terms.filed, terms.gross, abs(difference)))
    return (
        f"{line_name(terms.accepts)}, of {filed}, settles {terms.item} in full, for {gross}.\n"
        f"Its break is reversed, and {size} is {'debited' if difference > 0 else 'credited'} "
        f"to provider_cost:{terms.provider}."
    )


async def _check(connection: Connection, terms: MismatchAcceptance) -> None:
    await lock_settlement_until_commit(connection)
    if await prepare_acceptance(connection, line_name(terms.accepts)) != terms:
        raise Refusal(None, f"{line_name(terms.accepts)} is not as this proposal describes it.")


async def _execute(connection: Connection, terms: MismatchAcceptance, _approval: Approval, now_ms: int) -> str:
    [row] = await connection.fetch(_LINE, terms.accepts)
    changes = LineChanges(now_ms)
    changes.apply(
        SettlementLine(*row),
        MatchResult("waiting", (await operation_index.items_by_id(connection, [terms.item]))[terms.item]),
    )
    await changes.update(connection)
    await connection.execute(_SET_GROSS, terms.accepts, terms.gross)
    return f"{_describe(terms)}\nThe scheduler now matches it."


ACCEPT = BooksAction("settlement.acceptance", MismatchAcceptance, _describe, _check, _execute)


async def find_forged_acceptances(connection: Connection, subjects: Sequence[str], keys: PublicKeys) -> list[str]:
    """The lines among `subjects` whose gross was changed without an approval that two operators signed."""
    forged = []
    for line, gross, proposal, evidence in await connection.fetch(_ACCEPTED, subjects):
        signed = signed_content(evidence, ACCEPT, keys)
        if signed is None or (signed[0], line_name(signed[1].accepts), signed[1].gross) != (proposal, line, gross):
            forged.append(line)
    return forged


async def verify_acceptances(connection: Connection, batch: PostedBatch) -> None:
    """The poster's hook. Raising parks the record, as a constraint's violation would."""
    lines = [each.fact.subject for each in batch.transactions if each.fact.kind in _LINE_POSTINGS]
    if lines and (forged := await find_forged_acceptances(connection, lines, batch.keys)):
        raise asyncpg.CheckViolationError(f"the approval that accepts {forged[0]} is no good")
