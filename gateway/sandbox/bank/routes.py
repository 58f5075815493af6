"""The route by which a test or a person makes the simulated bank book a charge, interest or any other line."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Annotated, Literal

from msgspec import Meta, Struct

from adapters.sandbox.protocol import MAX_AMOUNT_MINOR
from gateway.core.clock import Clock
from gateway.core.http import Request, Response, json_response
from gateway.core.logs import scrub
from gateway.core.settings import Settings
from gateway.sandbox.bank.store import CREDIT_TRANSFER, DEBIT_TRANSFER, Booking, client_account, open_bank_store
from gateway.sandbox.providers.control_routes import read_json

_KINDS = {
    "charge": (-1, "ACMT/MDOP/CHRG"),
    "interest": (1, "ACMT/MCOP/INTR"),
    "credit": (1, CREDIT_TRANSFER),
    "debit": (-1, DEBIT_TRANSFER),
}


class NewLine(Struct, frozen=True, forbid_unknown_fields=True):
    kind: Literal["charge", "interest", "credit", "debit"]
    amount: Annotated[int, Meta(ge=1, le=MAX_AMOUNT_MINOR)]
    currency: str
    text: Annotated[str, Meta(max_length=140, pattern=r"^[^\x00-\x1f\ufffe\uffff]*\Z")] = ""


def book_line(settings: Settings, line: NewLine, now_ms: int) -> Booking:
    """On the client account of its currency, for the next statement."""
    (sign, code), currency = _KINDS[line.kind], line.currency.lower()
    account = client_account(settings, currency)
    booking = Booking(account, currency, sign * line.amount, now_ms, code, text=scrub(line.text))
    with open_bank_store(settings) as store:
        store.book(booking)
    return booking


def bank_routes(
    settings: Settings, clock: Clock
) -> list[tuple[str, str, Callable[[Request, str], Awaitable[Response]]]]:
    async def add_line(request: Request, _id: str) -> Response:
        line = await read_json(request, NewLine)
        return json_response(await asyncio.to_thread(book_line, settings, line, clock.now_ms()))

    return [("POST", "/bank/lines", add_line)]
