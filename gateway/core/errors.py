"""The kinds of error. Any other exception is a bug.

A `Refusal` is the caller's to fix. `Unavailable` means that a store or a peer failed before the work was done, and
`Uncertain` that it failed when the work may have been done.
"""

from typing import Any

import msgspec

from hotpath import mask_card_numbers

MAX_MESSAGE_CHARS = 500  # a message may quote the caller's text, which can be as long as a body


class Refusal(Exception):
    """A request that was not executed, with the fields of Stripe's error envelope."""

    def __init__(
        self,
        code: str | None,
        message: str,
        *,
        param: str | None = None,
        status: int = 400,
        type: str = "invalid_request_error",
        retry: bool | None = None,
    ) -> None:
        super().__init__(_printable(message))
        self.code = code
        self.param = param and _printable(param)
        self.status = status
        self.type = type
        self.retry = retry
        self.details: dict[str, Any] = {}

    def envelope(self) -> bytes:
        error = {"type": self.type, "code": self.code, "message": str(self), "param": self.param}
        return msgspec.json.encode({"error": error | self.details})


class UsageError(Refusal):
    """What an operator typed cannot be parsed. A command then exits with status 2."""

    def __init__(self, message: str) -> None:
        super().__init__(None, message)


def _printable(text: str) -> str:
    return mask_card_numbers(text.encode(errors="replace")).decode()[:MAX_MESSAGE_CHARS]


def no_such(kind: str, object_id: str, param: str | None = None) -> Refusal:
    """As at Stripe: 404 when the path names the object, 400 when a parameter does."""
    shown = "(not an id)" if "_secret_" in object_id or object_id.startswith("sk_") else object_id
    message = f"No such {kind}: '{shown}'"
    return Refusal("resource_missing", message, param=param or "id", status=400 if param else 404)


def record_unreadable(object_id: str) -> Refusal:
    message = f"The stored record of {object_id} is damaged. List past it with starting_after or ending_before."
    refusal = Refusal("record_unreadable", message, status=500, type="api_error", retry=False)
    refusal.details["object_id"] = object_id
    return refusal


def overloaded(cause: str) -> Refusal:
    message = f"{cause} Nothing was done. Send the request again after a pause."
    return Refusal("rate_limit", message, status=429, retry=True)


class Unavailable(Exception):
    """A store or peer could not be used, and the work was certainly not done."""


class Uncertain(Unavailable):
    """Contact was lost after the work was handed over, so it may have been done."""
