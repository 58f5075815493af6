"""The checks of `audit` on routing decisions and on dual control."""

from collections.abc import AsyncIterator

from gateway.core.findings import Finding
from gateway.payments.routing.replay import Replayer
from gateway.storage.database import Database
from gateway.storage.scans import scan_pages

# The tables refuse each of these, so a row that is found was written with their guards taken off.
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


async def decisions_are_reproduced(shard: Database, control: Database) -> AsyncIterator[Finding]:
    async for difference in Replayer(control).replay([shard]):
        if difference is not None:
            yield Finding("routing", difference.attempt, difference.problem)


async def changes_had_two_operators(control: Database) -> AsyncIterator[Finding]:
    async for rows in scan_pages(control, _UNAPPROVED):
        for subject, detail in rows:
            yield Finding("dual_control", subject, detail)
