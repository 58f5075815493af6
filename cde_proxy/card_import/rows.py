"""Checks an export's rows, and parts each card's number from the words that may go on to the api.

No problem quotes the file, except for an id that has been found to be one.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Struct

from adapters.card_import import MAX_BATCH_ROWS, is_old_customer_id, is_old_method_id
from adapters.interface import Card
from adapters.sheets import is_rounded
from cde_proxy.card_import.stripe_export import ADDRESS_FIELDS, ExportRow
from cde_proxy.masking import MIN_CARD_DIGITS
from cde_proxy.validation import TypedCard, read_card
from gateway.core.card_numbers import find_suspect_numbers
from gateway.core.errors import Refusal
from hotpath import holds_card_number

BATCH_ROWS = MAX_BATCH_ROWS // 2  # a batch then ends with the customer that it has reached
BATCH_CHARS = 200_000  # of the file. Even fully escaped, that is within the body that the api takes
MAX_FIELDS_BYTES = 100_000  # of one customer or card. Full metadata is 27,000 characters
NETWORK_REF_CHARS = 15  # Mastercard's may have spaces within these. Longer text with spaces is a list

_CUSTOMER_FIELDS = ("name", "email", "phone", "description")
_NOT_DIGITS = bytes(set(range(256)) - set(b"0123456789"))
_FIRST_LISTED = re.compile(r"""[\[\s"']*([^\]"',;|]*).*""", re.DOTALL)
_is_network_ref = re.compile(r"[A-Za-z0-9_=/+.: -]{1,255}").fullmatch
_HOLDS_CARD = "holds what looks like a card number"
_ZERO_DECIMALS = re.compile(r"[.,]00?$")  # as in 12.0, from a program that read the column as numbers
_is_formatted_number = re.compile(r"[0-9]+[.,]00?|[0-9]{1,3}(?:[.,' ][0-9]{3})+(?:[.,]00?)?").fullmatch
_REWRITTEN = "A spreadsheet has rewritten its {}, and digits may be lost. Import the file as Stripe sent it."
_NUMBER_FAULTS: dict[str | None, str] = {  # card entry's own words are meant for a buyer
    "incorrect_number": "The card number fails its check digit.",
    "invalid_number": "The card number is missing, has the wrong length, or holds more than digits.",
}
_encode = msgspec.json.Encoder().encode


class Problem(Struct, frozen=True):
    line: int
    id: str | None  # the card's, or else the customer's
    cause: str
    skipped: bool = True  # otherwise it was imported without one field


class CheckedCustomer(Struct, frozen=True, gc=False):
    line: int
    fields: dict[str, Any]


class CheckedCard(Struct, frozen=True, gc=False):
    line: int
    customer: str
    card: Card
    fields: dict[str, Any]
    network_ref: str | None
    is_default: bool


class Batch(Struct):
    """By old id. Of the rows that repeat an id, the first good one counts."""

    rows: int
    customers: dict[str, CheckedCustomer] = {}
    cards: dict[str, CheckedCard] = {}
    repeated_cards: int = 0
    problems: list[Problem] = []


class _BadRow(Exception):
    pass


def checked_batches(rows: Iterable[ExportRow], now_ms: int) -> Iterator[Batch]:
    page: list[ExportRow] = []
    chars = 0
    for row in rows:
        is_full = len(page) >= BATCH_ROWS and row.customer.get("id") != page[-1].customer.get("id")
        if is_full or len(page) == MAX_BATCH_ROWS or chars > BATCH_CHARS:
            yield _Checker(page, now_ms).batch
            page, chars = [], 0
        page.append(row)
        chars += row.chars
    if page:
        yield _Checker(page, now_ms).batch


class _Checker:
    def __init__(self, rows: list[ExportRow], now_ms: int) -> None:
        self.batch = Batch(len(rows))
        self._now_ms = now_ms
        self._id: str | None = None  # with `_line` and `_number`, of the row that is being checked
        numbers = [_digits(row.card.get("number")) if row.card else b"" for row in rows]
        self._numbers = frozenset(numbers)  # a customer's note may hold another of its cards
        for row, self._number in zip(rows, numbers, strict=True):
            self._line, self._id = row.line, None
            try:
                self._add(row)
            except _BadRow as cause:
                self.batch.problems.append(Problem(row.line, self._id, str(cause)))

    def _add(self, row: ExportRow) -> None:
        if row.fault:
            raise _BadRow(row.fault)
        customer = self._old_id(row.customer, is_old_customer_id, "The customer's id is missing, or is not cus_….")
        if customer not in self.batch.customers:  # even if its card is bad, so that the buyer can enter another
            fields = _texts(row.customer, _CUSTOMER_FIELDS) | _metadata(row.customer)
            self.batch.customers[customer] = CheckedCustomer(row.line, self._screened(fields))
        if (given := row.card) is None:
            return
        old_id = self._old_id(given, is_old_method_id, "The card's id is missing, or is not card_…, pm_… or src_….")
        if old_id in self.batch.cards:
            self.batch.repeated_cards += 1
            return
        card, network_ref = self._card(given), self._network_ref(given.get("transaction_ids"))
        billing = _texts(given, ("name",))
        if address := _texts(given, ADDRESS_FIELDS):
            billing["address"] = {ADDRESS_FIELDS[name]: value for name, value in address.items()}
        fields = self._screened(({"billing_details": billing} if billing else {}) | _metadata(given))
        is_default = _text(row.customer.get("default_source")) == old_id
        self.batch.cards[old_id] = CheckedCard(row.line, customer, card, fields, network_ref, is_default)

    def _old_id(self, fields: dict[str, Any], is_id: Callable[[str], object], otherwise: str) -> str:
        if not is_id(old_id := _text(fields.get("id"))):
            raise _BadRow(otherwise)
        if self._objection("id", old_id):
            raise _BadRow("An id holds what looks like a card number.")
        self._id = old_id
        return old_id

    def _card(self, given: dict[str, Any]) -> Card:
        typed = TypedCard(_whole(given.get("number")), _whole(given.get("exp_month")), _whole(given.get("exp_year")))
        try:
            return read_card(typed, self._now_ms, may_be_expired=True)  # issuers often honour an expired card
        except Refusal as refusal:
            if is_rounded(typed.number or ""):
                raise _BadRow(_REWRITTEN.format("number")) from None
            raise _BadRow(_NUMBER_FAULTS.get(refusal.code, str(refusal))) from None

    def _network_ref(self, given: object) -> str | None:
        """Of several ids, the first."""
        if isinstance(given, list):
            given = next(iter(given), None)
        if not (text := _text(given)).isalnum():
            if is_rounded(text) or _is_formatted_number(text):  # skipped, so that the right file can still add it
                raise _BadRow(_REWRITTEN.format("transaction id"))
            text = _FIRST_LISTED.sub(r"\1", text, count=1).strip()
            text = text.split()[0] if len(text) > NETWORK_REF_CHARS else text
        if not text and isinstance(given, str | None):
            return None
        if objection := self._objection("network_ref", text) if _is_network_ref(text) else "is not an id":
            self._left_out("transaction_ids", objection)
            return None
        return text

    def _screened(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Without each value that may not leave the CDE."""
        if not (self._defect(fields) or holds_card_number(fields)):  # nearly every row
            return fields
        kept: dict[str, Any] = {}
        for name, value in fields.items():
            if isinstance(value, dict):
                value = {key: part for key, part in value.items() if self._passes(name, {key: part})}
            if self._passes(name, value):
                kept[name] = value
        return kept

    def _passes(self, name: str, value: object) -> bool:
        if objection := self._objection(name, value):
            self._left_out(name, objection)
        return not objection

    def _objection(self, name: str, value: object) -> str | None:
        if (defect := self._defect(value)) or not holds_card_number(value):
            return defect
        suspects = find_suspect_numbers(name, value)
        return _HOLDS_CARD if any(each.is_card or each.digits.encode() in self._numbers for each in suspects) else None

    def _defect(self, value: object) -> str | None:
        """The row's own number is found in any layout, and even if it is of no scheme that we know."""
        try:
            encoded = _encode(value)
        except (UnicodeEncodeError, RecursionError):
            return "is not text"
        if len(encoded) > MAX_FIELDS_BYTES:
            return "is too long"
        is_own = len(self._number) >= MIN_CARD_DIGITS and self._number in encoded.translate(None, _NOT_DIGITS)
        return _HOLDS_CARD if is_own else None

    def _left_out(self, name: str, objection: str) -> None:
        self.batch.problems.append(left_out(self._line, self._id, name, objection))


def left_out(line: int, old_id: str | None, name: str, objection: str) -> Problem:
    return Problem(line, old_id, f"A value in {name} {objection}, and was left out.", skipped=False)


def _text(value: object) -> str:
    return value.strip() if isinstance(value, str) else ""


def _whole(value: object) -> str:
    return text if (text := _text(value)).isdigit() else _ZERO_DECIMALS.sub("", text)


def _digits(value: object) -> bytes:
    return _whole(value).encode("ascii", "ignore").translate(None, _NOT_DIGITS)


def _texts(fields: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Those that are not blank. A value that is not text stays, for the api to object to."""
    return {
        name: kept for name in names if (kept := value.strip() if isinstance(value := fields.get(name), str) else value)
    }


def _metadata(fields: dict[str, Any]) -> dict[str, Any]:
    if isinstance(metadata := fields.get("metadata"), dict):
        metadata = {key: value for key, value in metadata.items() if value not in ("", None)}
    return {"metadata": metadata} if metadata else {}
