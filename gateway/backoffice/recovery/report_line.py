"""One line of what `tillgate restores recover` reports."""

from typing import Literal

from msgspec import Struct

RecoveryOutcome = Literal[
    "recovered",  # it is back
    "pending",  # it is back, and its provider will be asked how it ended
    "lost",  # it is not back, and no money depends on it
    "unrecovered",  # it is not back, and `audit` names it until operators dismiss it
    "dismissed",
]


class ReportLine(Struct, frozen=True):
    merchant: str | None
    id: str
    kind: str
    outcome: RecoveryOutcome
    detail: str  # what became of it
    to_do: str = ""
    payment_intent: str | None = None
    amount: int | None = None
    currency: str | None = None
