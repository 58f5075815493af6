"""Audit checks that each change under dual control had a second operator's valid approval."""

from collections.abc import AsyncIterator

import msgspec

from gateway.core.findings import Finding
from gateway.events.approvals import Approval
from gateway.operators.audit_trail import REOPENING
from gateway.operators.signatures import PublicKeys, approval_error
from gateway.storage.database import Database
from gateway.storage.restores.losses import Reopening
from gateway.storage.scans import scan_pages

# The tables refuse each of these, so a row that is found was written with their triggers disabled.
_UNAPPROVED = """
SELECT proposal, 'its own proposer approved it' FROM verdicts JOIN proposals p ON id = proposal
WHERE approved AND operator = p.proposer
UNION ALL
SELECT proposal, 'its verdict is not in the audit trail' FROM verdicts v
WHERE NOT EXISTS (SELECT FROM audit_trail t WHERE subject = proposal AND t.operator = v.operator
                  AND action = CASE WHEN approved THEN 'proposal.approve' ELSE 'proposal.reject' END)
UNION ALL
SELECT id, 'its content is not what the audit trail says was approved'
FROM proposals JOIN audit_trail ON subject = id AND action = 'proposal.approve'
WHERE detail->>'digest' IS DISTINCT FROM encode(sha256(convert_to(content, 'UTF8')), 'hex')
UNION ALL
SELECT policy, 'it was activated with no approved proposal' FROM routing_activations
WHERE approved_content(proposal, 'routing.activate', 'routing')->>'policy' IS DISTINCT FROM policy
UNION ALL
SELECT name, 'this operator was added with no approved proposal' FROM operators
WHERE founder IS NULL AND approved_content(proposal, 'operator.add', 'admin')->>'name' IS DISTINCT FROM name
  AND NOT EXISTS (SELECT FROM audit_trail WHERE subject = name AND action = 'store.reapply.operator')
"""
_REOPENED = "SELECT run::text, noticed_ms, approval FROM lost_runs WHERE approval IS NOT NULL ORDER BY noticed_ms, run"


async def changes_had_two_operators(control: Database) -> AsyncIterator[Finding]:
    async for rows in scan_pages(control, _UNAPPROVED):
        for subject, detail in rows:
            yield Finding("dual_control", subject, detail)


async def reopenings_were_approved(store: Database, keys: PublicKeys) -> AsyncIterator[Finding]:
    """Verifies the approval that reopened a store after each restore. Anyone with its password could write one."""
    for loss, noticed_ms, evidence in await store.fetch(_REOPENED):
        try:
            approval = msgspec.json.decode(evidence, type=Approval)
            error = approval_error(approval, keys, approval.approved_ms)
            error = error or _scope_error(approval, store.name, loss, noticed_ms)
        except msgspec.DecodeError:
            error = "it cannot be read"
        if error:
            yield Finding("forged_row", loss, f"the approval that reopened this store after a restore: {error}")


def _scope_error(approval: Approval, store: str, loss: str, noticed_ms: int) -> str | None:
    """The time matters, since another restore of the same backup loses the same run."""
    if approval.kind == REOPENING:
        agreed = msgspec.json.decode(approval.content, type=Reopening)
        if agreed.store == store and any((each.id, each.noticed_ms) == (loss, noticed_ms) for each in agreed.losses):
            return None
    return "it was given for something else"
