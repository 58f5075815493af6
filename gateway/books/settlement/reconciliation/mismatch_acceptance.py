"""Two operators accept a line that is for another amount than its payment, refund or dispute.

The line's net stays. What its gross differs by becomes part of the provider's cost, and it is then matched as any
other is. So a pending payment succeeds, the fee is earned, the merchant is paid, and a restatement undoes it all.
"""

from collections.abc import Sequence

import asyncpg
from msgspec import Struct
from msgspec.structs import replace

from gateway.books.approvals.action import BooksAction
from gateway.books.approvals.signed_approvals import signed_content
from gateway.books.ledger.transaction import PostedBatch
from gateway.books.settlement.lock import hold_until_commit
from gateway.books.settlement.reconciliation import operation_index
from gateway.books.settlement.reconciliation.results import BREAK_STATES, LineChanges
from gateway.books.settlement.reconciliation.rules import (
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
_ACCEPTED = """
SELECT line, gross, proposal, evidence FROM accepted_lines JOIN approvals USING (proposal) WHERE line = ANY($1::text[])
"""


class MismatchAcceptance(Struct, frozen=True):
    accepts: int  # the line
    provider: str
    item: str
    currency: str
    filed: int  # its gross in the file
    gross: int  # its item's amount, with the line's sign


async def prepare_acceptance(connection: Connection, break_id: str) -> MismatchAcceptance:
    digits = break_id.removeprefix("line_")
    is_line = digits.isdecimal() and len(break_id) == len(line_name(0))
    row = await connection.fetchrow(_LINE, int(digits)) if is_line else None
    if row is None or (line := SettlementLine(*row)).state not in BREAK_STATES:
        raise Refusal(None, f"{break_id} is not a settlement line that has a break. See `tillgate breaks list`.")
    candidates = await operation_index.find_candidates(connection, [line])
    found = match_line(line, candidates)
    if found.item is None or not found.expected_gross:
        raise Refusal(None, f"Only a line that differs in its amount alone can be accepted. {found.cause}".strip())
    if (
        then := match_line(replace(line, gross=found.expected_gross), candidates)
    ).state != "matched" and not then.evidence:
        raise Refusal(None, f"It would not match with the right amount either. {then.cause}")
    return MismatchAcceptance(line.id, line.provider, found.item.id, line.currency, line.gross, found.expected_gross)


def _describe(terms: MismatchAcceptance) -> str:
    difference = terms.gross - terms.filed
    filed, gross, size = (format_money(each, terms.currency) for each in (terms.filed, terms.gross, abs(difference)))
    return (
        f"{line_name(terms.accepts)}, of {filed}, settles {terms.item} in full, for {gross}.\n"
        f"Its break is reversed, and {size} is {'debited' if difference > 0 else 'credited'} "
        f"to provider_cost:{terms.provider}."
    )


async def _check(connection: Connection, terms: MismatchAcceptance) -> None:
    await hold_until_commit(connection)
    if await prepare_acceptance(connection, line_name(terms.accepts)) != terms:
        raise Refusal(None, f"{line_name(terms.accepts)} is not as this proposal describes it.")


async def _execute(connection: Connection, terms: MismatchAcceptance, _approval: Approval, now_ms: int) -> str:
    [row] = await connection.fetch(_LINE, terms.accepts)
    changes = LineChanges(now_ms)
    changes.move(
        SettlementLine(*row),
        MatchResult("waiting", (await operation_index.items_by_id(connection, [terms.item]))[terms.item]),
    )
    await changes.update(connection)
    sql = "UPDATE settlement_lines SET gross = $2, cost = cost + $2 - gross WHERE id = $1"
    await connection.execute(sql, terms.accepts, terms.gross)
    return f"{_describe(terms)}\nThe scheduler now matches it."


ACCEPT = BooksAction("settlement.acceptance", MismatchAcceptance, _describe, _check, _execute)


async def find_forged_acceptances(connection: Connection, subjects: Sequence[str], keys: PublicKeys) -> list[str]:
    """Those that are lines whose gross was changed, and not by an approval that two operators signed."""
    forged = []
    for line, gross, proposal, evidence in await connection.fetch(_ACCEPTED, subjects):
        signed = signed_content(evidence, ACCEPT, keys)
        if signed is None or (signed[0], line_name(signed[1].accepts), signed[1].gross) != (proposal, line, gross):
            forged.append(line)
    return forged


async def verify_acceptances(connection: Connection, batch: PostedBatch) -> None:
    """The poster's hook. What it raises parks the record, as the store's own refusal would."""
    lines = [each.fact.subject for each in batch.transactions if each.fact.kind in _LINE_POSTINGS]
    if lines and (forged := await find_forged_acceptances(connection, lines, batch.keys)):
        raise asyncpg.CheckViolationError(f"the approval that accepts {forged[0]} is no good")
