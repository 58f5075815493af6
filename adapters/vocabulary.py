"""The calls that the gateway makes to a provider, and the results and notices it gets back, in neutral terms."""

from enum import StrEnum
from typing import Literal

from msgspec import Struct

DEADLINE_MS = 8_000  # a provider that has not answered by now has given an unknown outcome

Rail = Literal["card", "upi"]


class Step(StrEnum):
    PREPARE = "prepare"  # moves no money; gets the handle by which the attempt can be asked about
    AUTHORIZE = "authorize"  # with an amount of 0, checks a card that is being saved
    RESUME = "resume"  # hands over what the buyer's browser brought back from a challenge
    CAPTURE = "capture"
    VOID = "void"  # releases an authorization, or cancels an attempt that waits for the buyer
    REFUND = "refund"
    EVIDENCE = "evidence"
    CONCEDE = "concede"  # accepts a dispute


class Outcome(StrEnum):
    APPROVED = "approved"
    SOFT_DECLINE = "soft_decline"
    HARD_DECLINE = "hard_decline"
    UNKNOWN = "unknown"  # anything short of a clear answer, an unmapped code included
    PENDING = "pending"  # clearly accepted and not decided yet; a failure that is not final is this too
    NOT_FOUND = "not_found"  # only from an inquiry, and not yet the same as unpaid


class Reason(StrEnum):
    """Why an outcome is not `approved`. The declines are spelled as Stripe's decline codes."""

    GENERIC_DECLINE = "generic_decline"
    DO_NOT_HONOR = "do_not_honor"
    INSUFFICIENT_FUNDS = "insufficient_funds"
    LOST_CARD = "lost_card"
    STOLEN_CARD = "stolen_card"
    EXPIRED_CARD = "expired_card"
    INCORRECT_CVC = "incorrect_cvc"
    INCORRECT_NUMBER = "incorrect_number"
    FRAUDULENT = "fraudulent"
    TRANSACTION_NOT_ALLOWED = "transaction_not_allowed"
    AUTHENTICATION_REQUIRED = "authentication_required"
    AUTHENTICATION_FAILED = "authentication_failed"
    ATTEMPT_EXPIRED = "payment_attempt_expired"
    ATTEMPT_REPLACED = "payment_attempt_replaced"  # ours: canceled, because another method was offered
    PROCESSING_ERROR = "processing_error"
    ISSUER_NOT_AVAILABLE = "issuer_not_available"
    TRY_AGAIN_LATER = "try_again_later"
    PROVIDER_REFUSED = "provider_refused"  # our request or credentials, not the buyer's card
    NOT_SENT = "not_sent"
    UNSUPPORTED = "unsupported"
    # Why an outcome is unknown:
    TIMEOUT = "timeout"
    CONNECTION_LOST = "connection_lost"
    UNCLEAR_REPLY = "unclear_reply"
    SERVER_ERROR = "server_error"  # the provider broke down half-way, and may finish the work at any later time


class Usage(StrEnum):
    """How a card is being used, for the schemes' stored-credential flags."""

    ONCE = "once"
    SAVING = "saving"  # the buyer is present, and the card is kept for later
    SAVED = "saved"  # the buyer is present, with a card kept earlier
    OFF_SESSION = "off_session"  # the merchant starts the payment, and no challenge is possible


class Call(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """One step at one provider. It crosses the link by position, so fields are only ever appended."""

    provider: str
    step: Step
    reference: str  # our operation's id, at most 40 characters; the provider echoes it
    intent: str
    amount: int  # ISO 4217 minor units
    currency: str
    deadline_ms: int  # real time: nothing is sent, and no reply is awaited, after it
    token: str | None = None  # the vault's name for the card, on prepare and authorize
    capture: bool = True  # on prepare and authorize, and on inquiries about them
    usage: Usage = Usage.ONCE
    may_fail_over: bool = False  # keep the security code if the result blames the provider
    return_url: str | None = None
    prepared: str | None = None  # the handle that the attempt's prepare step returned
    attempt_ref: str | None = None  # for a later step: the provider's reference for the attempt
    provider_ref: str | None = None  # the provider's reference for this operation, once known
    dispute_ref: str | None = None
    network_ref: str | None = None  # the scheme's id of the payment that saved the card
    descriptor: str | None = None
    fields: dict[str, str] | None = None  # evidence, or the parameters of the buyer's return
    attempt: str | None = None  # for a later step: our own reference for the attempt
    expiry: tuple[int, int] | None = None  # the month and the year, if they have changed since the card was sealed
    three_d_secure: Literal["any", "challenge"] | None = (
        None  # the merchant asks for it. Otherwise the provider decides
    )


class Action(Struct, frozen=True, gc=False):
    """What the buyer must do: visit a page, or pay a `upi://pay` link."""

    kind: Literal["redirect", "upi"]
    url: str


class Result(Struct, frozen=True, omit_defaults=True, gc=False):
    """Named fields only: a provider's raw reply never leaves the CDE."""

    outcome: Outcome
    reason: Reason | None = None
    raw_code: str | None = None  # the provider's own code, kept as evidence
    provider_ref: str | None = None  # from a prepare step, the handle
    blames_provider: bool = False  # a soft decline that another provider might well approve
    action: Action | None = None  # with PENDING
    network_ref: str | None = None


def not_sent(cause: str) -> Result:
    """A failure before any byte left for the provider, which is therefore definite."""
    return Result(Outcome.SOFT_DECLINE, Reason.NOT_SENT, raw_code=cause, blames_provider=True)


def unknown(reason: Reason, raw_code: str | None = None) -> Result:
    return Result(Outcome.UNKNOWN, reason, raw_code)


class DisputeNews(Struct, frozen=True, omit_defaults=True):
    """An update on a dispute (a chargeback). Each is complete, so a dispute's end can arrive before its start."""

    provider_ref: str
    status: Literal["open", "won", "lost"]
    amount: int
    currency: str
    reason: str = "general"  # one of Stripe's dispute reasons
    due_by_s: int | None = None
    stage: int = 1  # 2 when the buyer's bank challenges a win (pre-arbitration), and 3 when it does so again


class Submission(Struct, frozen=True, gc=False):
    """The provider has sent a capture or a refund to the card scheme, or has had it rejected and may send it again.

    These can alternate under one reference and arrive in any order, so the provider's own time tells the latest.
    """

    rejected: bool
    at_ms: int


class Notice(Struct, frozen=True, omit_defaults=True):
    """One event of a callback: a result for an operation, or an update on a dispute on an attempt.

    It names its operation by our `reference` or, for an attempt, by the `prepared` handle.
    """

    event_id: str
    reference: str | None = None
    prepared: str | None = None
    result: Result | None = None
    amount: int | None = None  # with a result, where the provider states it: an approval must agree with ours
    currency: str | None = None
    dispute: DisputeNews | None = None
    submission: Submission | None = None
