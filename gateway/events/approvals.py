"""The signed evidence that two operators agreed, and the record by which it corrects the ledger. A stored format."""

from gateway.events.objects import Stored


class Approval(Stored, frozen=True):
    proposal: str
    kind: str
    content: str  # canonical JSON
    reason: str
    proposer: str
    approver: str
    approved_ms: int
    expires_ms: int  # it is void unless it is carried out before this
    signature: str = ""  # over all of the above
