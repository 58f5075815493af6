"""One line of what `tillgate restores recover` prints, whichever store it recovered.

A line is only a report. What blocks money is stored by the plane: a shard's `lost_items`, or breaks in the books.
"""

from typing import Literal

from msgspec import Struct

RecoveryOutcome = Literal[
    "recovered",  # it has been rebuilt
    "pending",  # it has been rebuilt, and its provider will be asked for its outcome
    "lost",  # it is gone, and no money depends on it
    "unrecovered",  # it is gone, and `audit` reports it until operators dismiss it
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
