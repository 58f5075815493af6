"""The messages by which reconciliation reports to the payment lifecycle, through the api's internal listener."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

TRANSITIONS_PATH = "/internal/transitions"
OPEN_OPERATIONS_PATH = "/internal/open-operations"
MAX_TRANSITIONS = 1_000  # in one request
MAX_TEXT_CHARS = 255

TransitionVerdict = Literal["applied", "already_so", "contradicted", "proves_nothing", "unmatched", "try_again"]
Text = Annotated[str, Meta(min_length=1, max_length=MAX_TEXT_CHARS, pattern=r"^[ -~]*$")]


class SettlementEvidence(Struct, frozen=True, forbid_unknown_fields=True, tag_field="type"):
    provider: Text
    reference: Text  # our operation's id
    evidence: Text  # names the settlement line, or the files


class SettledEvidence(SettlementEvidence, frozen=True, tag="settled"):
    """A settlement line shows that the operation succeeded."""

    amount: int
    currency: Text
    provider_ref: Text | None = None


class AbsenceEvidence(SettlementEvidence, frozen=True, tag="absent"):
    """The provider's files cover, with no gap, from before the operation until this time, and none mentions it."""

    through_s: int


class ChargebackEvidence(SettlementEvidence, frozen=True, tag="charged_back"):
    """A settlement line shows a chargeback of an attempt or, with `reversed`, its reversal."""

    amount: int
    currency: Text
    dispute_ref: Text
    reversed: bool = False


Transition = SettledEvidence | AbsenceEvidence | ChargebackEvidence
