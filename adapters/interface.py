"""The interface that each provider's adapter implements."""

from collections.abc import Mapping
from datetime import date
from typing import Literal, Protocol, runtime_checkable

from msgspec import Struct

from adapters.link import ReportPage
from adapters.vocabulary import Call, Notice, Rail, Result, Step

FRESHNESS_S = 300  # how old a signed time may be


class Capabilities(Struct, frozen=True):
    rail: Rail
    steps: frozenset[Step]  # any other is refused. With PREPARE here, it precedes every authorization
    inquiry: bool
    finality_s: int  # how long after a call "not found", or silence from a buyer, comes to mean unpaid
    currencies: frozenset[str]
    credentials: tuple[str, ...]  # the names of the secrets that an account needs
    options: tuple[str, ...] = ()  # the names of the settings that an account needs
    resubmission_s: int = 0  # for how long it may send again a capture or a refund that the card scheme rejected
    rolls_forward: bool = False  # it may finish, at any later time, any call of which we got no clear answer


class RedactedStruct(Struct, frozen=True, gc=False):
    """Its repr shows no field, so that a secret or a card number cannot reach a log."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class Card(RedactedStruct, frozen=True):
    number: str
    exp_month: int
    exp_year: int
    cvc: str | None = None


class Account(RedactedStruct, frozen=True):
    credentials: Mapping[str, str]
    options: Mapping[str, str]


class HttpRequest(RedactedStruct, frozen=True):
    """It has no host: the CDE sends it to the provider's configured base URL and nowhere else."""

    method: Literal["GET", "POST"]
    path: str  # with any query, percent-encoded
    headers: Mapping[str, str]
    body: bytes = b""


class HttpReply(RedactedStruct, frozen=True):
    status: int
    body: bytes


class Verified(Struct, frozen=True):
    """What a genuine callback's headers add to its body."""

    nonce: str | None = None  # where the provider signs a time: refused if it is seen again
    event_id: str | None = None  # where the id travels in a header


class Forged(Exception):
    """A callback's signature is missing, wrong or stale. The message says which."""


class Unreadable(Exception):
    """A callback's body is not what the provider documents."""


class Unsupported(Exception):
    """The provider cannot do this step, or cannot do it for this amount or currency."""


class Adapter(Protocol):
    """`read_reply` and `read_inquiry` never raise: a reply that they cannot read is an unknown outcome."""

    capabilities: Capabilities

    def request(self, call: Call, card: Card | None, account: Account) -> HttpRequest: ...

    def read_reply(self, call: Call, reply: HttpReply) -> Result: ...

    def inquiry(self, call: Call, account: Account) -> HttpRequest:
        """Asks what became of the operation that `call` describes. It must change nothing."""

    def read_inquiry(self, call: Call, reply: HttpReply) -> Result:
        """A decline here means that the operation failed, never that the inquiry did."""

    def verify_callback(self, headers: Mapping[str, str], body: bytes, account: Account, now_s: int) -> Verified:
        """Header names are in lower case."""

    def read_callback(self, body: bytes, event_id: str | None) -> list[Notice]:
        """Reads a stored body, so it needs no secret. Events of no interest give no notice."""


@runtime_checkable
class ReportsByApi(Protocol):
    """An adapter whose provider sends no files. A day's pages, one to a line, are a file for `read_settlement`."""

    def report_request(self, day: date, page: int, account: Account) -> HttpRequest: ...

    def read_report_page(self, body: bytes) -> ReportPage:
        """Raises UnreadableFile."""
