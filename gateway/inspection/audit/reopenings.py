"""`audit` verifies the approval with which each closed store was reopened, since its password can write one."""

from collections.abc import AsyncIterator

import msgspec

from gateway.core.findings import Finding
from gateway.events.approvals import Approval
from gateway.operators.audit_trail import REOPENING
from gateway.operators.signatures import PublicKeys, approval_error
from gateway.storage.database import Database
from gateway.storage.restores.losses import Reopening

_REOPENED = "SELECT run::text, noticed_ms, approval FROM lost_runs WHERE approval IS NOT NULL ORDER BY noticed_ms, run"


async def reopenings_were_approved(store: Database, keys: PublicKeys) -> AsyncIterator[Finding]:
    for loss, noticed_ms, evidence in await store.fetch(_REOPENED):
        try:
            approval = msgspec.json.decode(evidence, type=Approval)
            flaw = approval_error(approval, keys, approval.approved_ms) or _misuse(
                approval, store.name, loss, noticed_ms
            )
        except msgspec.DecodeError:
            flaw = "it cannot be read"
        if flaw:
            yield Finding("forged_row", loss, f"the approval that reopened this store after a restore: {flaw}")


def _misuse(approval: Approval, store: str, loss: str, noticed_ms: int) -> str | None:
    """The time matters, since another restore of the same backup loses the same run."""
    if approval.kind == REOPENING:
        agreed = msgspec.json.decode(approval.content, type=Reopening)
        if agreed.store == store and any((each.id, each.noticed_ms) == (loss, noticed_ms) for each in agreed.losses):
            return None
    return "it was given for something else"
