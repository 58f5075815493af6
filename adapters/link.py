"""The messages between the gateway and the CDE. None of them can hold a card number."""

from datetime import date
from typing import Annotated
from uuid import UUID

from msgspec import Meta, Struct

from adapters.vocabulary import Call, Result


class CardFacts(Struct, frozen=True, omit_defaults=True, gc=False):
    """All that the gateway may know of a card."""

    token: str
    brand: str
    bin: str  # the first six digits
    last4: str
    exp_month: int
    exp_year: int
    fingerprint: str  # keyed; the same for the same number at the same merchant


class Message(Struct, frozen=True, array_like=True, tag=True):
    pass


# The gateway asks, over the multiplexed link:


class Operate(Message, frozen=True):
    call: Call


class Inquire(Message, frozen=True):
    call: Call


class VerifyCallback(Message, frozen=True):
    provider: str
    headers: dict[str, str]  # names in lower case
    body: bytes


class DescribeTestCards(Message, frozen=True):
    """Sandbox only. The test cards are in the vault once, and every merchant may use them."""


class FetchReport(Message, frozen=True):
    """One page of a day's settlement report, from a provider that offers it only by API."""

    provider: str
    day: date
    page: int  # from 0


class EraseCards(Message, frozen=True):
    """Permanently. A token that the vault does not have, or a test card's, is skipped."""

    tokens: list[str]


class DescribeVault(Message, frozen=True):
    """Has the vault compared with its witnesses first."""

    tokens: tuple[str, ...] = ()  # to look for


class ReopenVault(Message, frozen=True):
    losses: list[UUID]
    approval: bytes  # as JSON, for the vault to keep


REPORT_DEADLINE_MS = 10_000  # for a page, and within the CDE's drain

CdeRequest = (
    Operate | Inquire | VerifyCallback | DescribeTestCards | FetchReport | EraseCards | DescribeVault | ReopenVault
)


class Operated(Message, frozen=True):
    """Answers Operate and Inquire. An inquiry or a resume that could not be made is `unknown`, never a decline."""

    result: Result


class GenuineCallback(Message, frozen=True):
    body: bytes  # with any card number masked
    nonce: str | None
    event_id: str | None


class RefusedCallback(Message, frozen=True):
    cause: str


class DescribedTestCards(Message, frozen=True):
    cards: dict[str, CardFacts]  # by their `pm_card_…` ids


class ReportPage(Message, frozen=True):
    body: bytes  # only the fields that the adapter's reader uses, with any card number masked
    items: int
    is_last: bool


class CardsErased(Message, frozen=True):
    pass


class VaultState(Message, frozen=True):
    """Answers DescribeVault and ReopenVault."""

    losses: bytes  # a list, as JSON. The vault is closed while there are any
    credentials_set_ms: dict[str, int]  # by provider
    generation: int  # of the keys that seal
    lacking: tuple[str, ...] = ()  # of the tokens that were asked about


class CannotAnswer(Message, frozen=True):
    """The CDE lacks something, such as its vault, that it needs for a question other than Operate or Inquire."""

    cause: str


CdeReply = (
    Operated
    | GenuineCallback
    | RefusedCallback
    | DescribedTestCards
    | ReportPage
    | CardsErased
    | VaultState
    | CannotAnswer
)


# The CDE asks, as JSON over HTTP on the api's internal listener, with `Authorization: Bearer` the link's secret.
# A refusal comes in the public error envelope, for the CDE to pass on.

CHECK_CARD_ENTRY_PATH = "/internal/card_entries"
REGISTER_CARD_PATH = "/internal/payment_methods"
MISSING_METHODS_PATH = "/internal/missing_payment_methods"
WATERMARKS_PATH = "/internal/vault_watermarks"


class VaultWatermarks(Struct, frozen=True):
    """How far each of the vault's runs has got. Answered with the same, as the gateway's stores remember it."""

    runs: dict[UUID, Annotated[int, Meta(ge=0, lt=2**53)]]


class CheckCardEntry(Struct, frozen=True):
    publishable_key: str
    client_secret: str | None  # None before an intent exists


class CardEntryAllowed(Struct, frozen=True):
    merchant: str
    intent: str | None
    now_ms: int  # business time, against which the expiry date is checked
    method: str = ""  # the id that the card's payment method will have
    max_entries: int = 0  # the merchant's limit on cards that are entered with no intent


class RegisterCard(Struct, frozen=True):
    """Answered with the `payment_method` object that the buyer's browser gets."""

    merchant: str
    card: CardFacts
    fields: dict[str, object]  # `billing_details`, `metadata` and `allow_redisplay` as sent, for the api to parse
    method: str = ""  # from `CardEntryAllowed`


class MethodIds(Struct, frozen=True):
    """Answered with the same, holding those that their shards do not have."""

    ids: list[str]
