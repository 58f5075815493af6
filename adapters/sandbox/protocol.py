"""The simulated providers' JSON protocol.

`POST {base}/{step}` takes an Instruction, and `GET {base}/inquiry?step=&reference=&payment_intent=` asks about one.
Both give an Answer. A callback is one signed Event.
"""

import hmac
from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, Struct

from adapters.conventions import UnixTime
from adapters.interface import RedactedStruct
from adapters.vocabulary import Submission

MAX_AMOUNT_MINOR = 10**15  # far above any payment, and far below what a 64-bit column holds

TIME_HEADER = "sandbox-time"
NONCE_HEADER = "sandbox-nonce"
SIGNATURE_HEADER = "sandbox-signature"

Id = Annotated[str, Meta(min_length=1, max_length=64)]
Amount = Annotated[int, Meta(ge=0, le=MAX_AMOUNT_MINOR)]
Currency = Annotated[str, Meta(min_length=3, max_length=3)]
DisputeStatus = Literal["open", "won", "lost"]
Stage = Annotated[int, Meta(ge=1, le=3)]  # chargeback, pre-arbitration, arbitration


class Code(StrEnum):
    """Why a simulator declines. The numbers are those that card issuers commonly use."""

    DECLINED = "05"
    LOST_CARD = "41"
    STOLEN_CARD = "43"
    INSUFFICIENT_FUNDS = "51"
    EXPIRED_CARD = "54"
    WRONG_CVC = "N7"
    AUTHENTICATION_REQUIRED = "1A"
    ISSUER_ERROR = "96"
    SWITCH_DOWN = "91"
    CHALLENGE_FAILED = "challenge_failed"
    EXPIRED = "expired"
    VOIDED = "voided"
    NO_SUCH_OBJECT = "no_such_object"
    WRONG_STATE = "wrong_state"
    WRONG_AMOUNT = "wrong_amount"
    BAD_KEY = "bad_key"
    BAD_REQUEST = "bad_request"


class Instruction(RedactedStruct, frozen=True, omit_defaults=True):
    reference: Id
    payment_intent: Id
    amount: Amount
    currency: Currency
    card_number: str | None = None
    capture: bool = True
    off_session: bool = False
    return_url: str | None = None
    order: Id | None = None
    payment: Id | None = None  # the attempt that a later step acts on; without it, the intent's latest
    dispute: Id | None = None
    evidence: dict[str, str] | None = None


class Answer(Struct, frozen=True, omit_defaults=True, gc=False):
    """`refused` says that the request itself was not taken, and nothing about any operation."""

    status: Literal["approved", "pending", "declined", "not_found", "refused"]
    reference: Id | None = None
    id: Id | None = None
    code: Id | None = None
    network_id: Id | None = None
    challenge_url: str | None = None
    upi_link: str | None = None


class Dispute(Struct, frozen=True, omit_defaults=True, gc=False):
    id: Id
    status: DisputeStatus
    amount: Amount
    reason: str
    due_by_s: UnixTime
    stage: Stage = 1


class Event(Struct, frozen=True, omit_defaults=True):
    """An operation's answer, its status at the card scheme, or a dispute on an attempt. `amount` is the operation's."""

    id: Id
    reference: Id
    amount: Amount
    currency: Currency
    order: Id | None = None
    answer: Answer | None = None
    dispute: Dispute | None = None
    submission: Submission | None = None


def signature(secret: str, time_s: int, nonce: str, body: bytes) -> str:
    return hmac.digest(secret.encode(), f"{time_s}.{nonce}.".encode() + body, "sha256").hex()


def signed_headers(secret: str, time_s: int, nonce: str, body: bytes) -> dict[str, str]:
    return {TIME_HEADER: str(time_s), NONCE_HEADER: nonce, SIGNATURE_HEADER: signature(secret, time_s, nonce, body)}
