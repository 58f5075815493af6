"""The stored formats of a signed dual-control approval, and of the ledger correction that one may contain."""

from gateway.events.objects import StoredStruct


class Approval(StoredStruct, frozen=True):
    """Signed evidence that one operator proposed `content` and another approved it."""

    proposal: str
    kind: str
    content: str  # canonical JSON
    reason: str
    proposer: str
    approver: str
    approved_ms: int
    expires_ms: int  # it is void unless it is executed before this
    signature: str = ""  # over all of the above


class CorrectionLine(StoredStruct, frozen=True):
    account: str
    holder: str  # the merchant or provider, or "" for the platform's own account
    amount: int  # debits positive


class ClearedBreak(StoredStruct, frozen=True):
    """The break that a correction resolves, as the two operators saw it."""

    number: int
    id: str
    amount: int
    cause: str
    line: str


class Correction(StoredStruct, frozen=True):
    """The content of a proposal to correct the ledger: exactly the entries that will be posted."""

    currency: str
    lines: tuple[CorrectionLine, ...]
    clears: ClearedBreak | None = None
