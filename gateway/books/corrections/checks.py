"""The audit's checks that every executed approval, and every correction in the ledger, is correctly signed."""

from collections.abc import AsyncIterator

import msgspec

from gateway.books.ledger.queries.journal import transactions_for_events
from gateway.books.ledger.rules import corrections
from gateway.books.ledger.rules.facts import UnpostableRecord
from gateway.books.ledger.rules.post import post
from gateway.books.ledger.rules.rulebook import default_rulebook
from gateway.books.ledger.transaction import Transaction
from gateway.core.findings import Finding
from gateway.events.approvals import Approval
from gateway.events.books_records import CorrectionRecord
from gateway.events.log import LogEntry, decode_entry
from gateway.operators.signatures import PublicKeys, approval_error
from gateway.storage.database import Database

_POSTED_CORRECTIONS = """
SELECT event_id, subject, t.position, record, coalesce(done, false) FROM transactions t
LEFT JOIN log USING (position) LEFT JOIN approvals ON proposal = subject WHERE t.kind = $1
"""
_UNRECORDED = """
SELECT proposal FROM approvals
WHERE done AND kind = ANY($1::text[]) AND strpos(evidence->>'content', '"lines":[]') = 0
  AND NOT EXISTS (SELECT FROM log WHERE object_id = proposal)
"""
_DISMISSED_WITHOUT_APPROVAL = """
SELECT subject FROM parked LEFT JOIN approvals ON proposal = dismissed_by AND done
WHERE dismissed_by IS NOT NULL
  AND ((evidence->>'content')::jsonb @> jsonb_build_object('log', log, 'dismisses', ARRAY[position])) IS NOT TRUE
"""


async def approvals_are_signed(books: Database, keys: PublicKeys) -> AsyncIterator[Finding]:
    for proposal, kind, evidence, at_ms in await books.fetch(
        "SELECT proposal, kind, evidence, at_ms FROM approvals WHERE done"
    ):
        try:
            approval = msgspec.json.decode(evidence, type=Approval)
            is_its_own = (approval.proposal, approval.kind) == (proposal, kind)
            flaw = approval_error(approval, keys, at_ms) if is_its_own else "it is another proposal's"
        except msgspec.DecodeError:
            flaw = "it cannot be read"
        if flaw:
            yield Finding("approval_signature", proposal, f"it was carried out, and its approval is no good: {flaw}")
    for (proposal,) in await books.fetch(_UNRECORDED, corrections.KINDS):
        yield Finding("correction_lost", proposal, "it was carried out, and has no record in the books' log")
    for (subject,) in await books.fetch(_DISMISSED_WITHOUT_APPROVAL):
        yield Finding("dual_control", subject, "its parked record is marked dismissed, and no approval names it")


async def corrections_are_approved(books: Database, keys: PublicKeys) -> AsyncIterator[Finding]:
    rows = await books.fetch(_POSTED_CORRECTIONS, corrections.FACT_KIND)
    posted = await transactions_for_events(books, [row["event_id"] for row in rows])
    transactions = {each.transaction.fact.event_id: each.transaction for each in posted}
    for event_id, subject, position, body, done in rows:
        entry = decode_entry(position, body or b"", subject)
        if not (isinstance(entry, LogEntry) and isinstance(entry.record, CorrectionRecord)):
            flaw: str | None = "it has no record"
        else:
            flaw = _find_flaw(transactions[event_id], entry.record, keys) or (None if done else "it is void")
        if flaw:
            yield Finding("correction_unapproved", subject, f"it is in the ledger without a good approval: {flaw}")


def _find_flaw(stored: Transaction, record: CorrectionRecord, keys: PublicKeys) -> str | None:
    if flaw := approval_error(record.approval, keys, record.at_ms):
        return flaw
    try:
        [signed] = post(record, default_rulebook(), stored.period)  # no rule has a say in a correction
    except UnpostableRecord as fault:
        return str(fault)
    return None if (signed.fact, signed.lines) == (stored.fact, stored.lines) else "its entries are not those signed"
