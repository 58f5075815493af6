"""What all adapters share: checks on a request, decoding of a body, and the common results."""

import re
from http import HTTPStatus
from typing import Annotated, TypeVar

import msgspec

from adapters.interface import Capabilities, HttpReply, Unreadable, Unsupported
from adapters.vocabulary import Action, Call, Notice, Outcome, Reason, Result, unknown

T = TypeVar("T")

MAX_DESCRIPTOR_CHARS = 22  # what the card schemes print on a statement
MAX_TIME_S = 2**33  # the year 2242

UnixTime = Annotated[int, msgspec.Meta(ge=0, le=MAX_TIME_S)]

NOT_FOUND = Result(Outcome.NOT_FOUND)
MALFORMED = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)  # what decoding JSON can raise

_ID = re.compile(r"[A-Za-z0-9_-]{1,255}")
_NOT_ON_STATEMENTS = re.compile(r"[^A-Za-z0-9 .,_?+/-]")


def check_declared(call: Call, capabilities: Capabilities) -> None:
    if call.step not in capabilities.steps:
        raise Unsupported(f"{call.provider} has no {call.step} step")
    if call.currency not in capabilities.currencies:
        raise Unsupported(f"{call.provider} does not take {call.currency}")


def segment(provider_id: str | None) -> str:
    """A provider's id, as one segment of a path. Escaping would not do, because servers resolve `..` and `%2F`."""
    if provider_id is None or not _ID.fullmatch(provider_id):
        raise Unsupported("the provider's id for this is missing, or is not a plain id")
    return provider_id


def statement_text(descriptor: str | None) -> str | None:
    """Leaves out what a provider would refuse, so that one merchant's text cannot pass for the provider's failure."""
    text = _NOT_ON_STATEMENTS.sub("", descriptor or "")[:MAX_DESCRIPTOR_CHARS].strip()
    return text if any(map(str.isalpha, text)) else None


def decoded(body: bytes | msgspec.Raw, shape: type[T]) -> T | None:
    try:
        return msgspec.json.decode(body, type=shape)
    except MALFORMED:
        return None


def decoded_callback(body: bytes | msgspec.Raw, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=shape)
    except MALFORMED as error:
        raise Unreadable(f"not the provider's {shape.__name__.lower()}: {error}") from None


def unclear(code: str | None) -> Result:
    return unknown(Reason.UNCLEAR_REPLY, code)


def unreadable(reply: HttpReply, code: str | None = None) -> Result:
    """An unknown outcome. A 500 comes from the provider itself, and any other 5xx from a proxy in front of it."""
    reason = Reason.SERVER_ERROR if reply.status == HTTPStatus.INTERNAL_SERVER_ERROR else Reason.UNCLEAR_REPLY
    return unknown(reason, code or f"http_{reply.status}")


def refused(code: str | None) -> Result:
    """The provider turned down our request or our credentials, and certainly did nothing."""
    return Result(Outcome.SOFT_DECLINE, Reason.PROVIDER_REFUSED, code, blames_provider=True)


def hard_decline(reason: Reason, code: str | None, provider_ref: str | None = None) -> Result:
    return Result(Outcome.HARD_DECLINE, reason, code, provider_ref)


def redirect(url: str | None) -> Action | None:
    """Merchants send a browser there, so no other scheme will do."""
    return Action("redirect", url) if url and url.startswith(("https://", "http://")) else None


def upi_link(url: str | None) -> Action | None:
    return Action("upi", url) if url and url.startswith("upi://") else None


def unplaced(event_id: str) -> Notice:
    """For an event that moved money and names no operation of ours. The callback is then listed as unmatched."""
    return Notice(event_id)
