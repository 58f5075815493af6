"""Validates a card as a buyer typed it, with Stripe's error codes. No error quotes what was typed."""

import re
import unicodedata

from msgspec import Struct

from adapters.interface import Card
from gateway.core.card_expiry import check_expiry, invalid_expiry
from gateway.core.errors import Refusal
from hotpath import card_brand, passes_luhn

MAX_TYPED_CHARS = 200  # of one field, however it was pasted. Normalising takes quadratic time on combining marks

_SEPARATORS = re.compile(r"[\s\-\u2010-\u2015\u200b-\u200f\u202a-\u202e\ufeff]")  # with what pasting brings along
_MONTH = re.compile(r"0?[1-9]|1[0-2]")
_YEAR = re.compile(r"(?:20)?([0-9]{2})")
_CODE = re.compile(r"[0-9]{3,4}")
# The first of a brand's lengths is the usual one.
_ANY_LENGTH = (16, 12, 13, 14, 15, 17, 18, 19)
_LENGTHS = {"amex": (15,), "mastercard": (16,), "rupay": (16,), "visa": (16, 13, 19), "diners": (14, *_ANY_LENGTH)}


class TypedCard(Struct, frozen=True):
    number: str | None
    exp_month: str | None
    exp_year: str | None
    cvc: str | None = None

    def __repr__(self) -> str:
        return "<TypedCard>"


def read_card(typed: TypedCard, now_ms: int, *, may_be_expired: bool = False) -> Card:
    number = _number(typed.number)
    month, year = _expiry(typed, now_ms, may_be_expired)
    code = _plain(typed.cvc)
    digits = 4 if card_brand(number) == "amex" else 3
    if code and not (len(code) == digits and _CODE.fullmatch(code)):
        raise _card_error("invalid_cvc", "cvc", f"The card's security code must be {digits} digits.")
    return Card(number, month, year, code or None)


def _number(typed: str | None) -> str:
    """Its messages are those of the card frame."""
    number = _SEPARATORS.sub("", _plain(typed))
    if not (number.isascii() and number.isdigit()):
        raise _card_error("invalid_number", "number", "Use only digits." if number else "Enter your card number.")
    lengths = _LENGTHS.get(card_brand(number), _ANY_LENGTH)
    is_whole = len(number) in lengths
    could_be_issued = is_whole and number[0] != "0"
    if could_be_issued and passes_luhn(number):
        return number
    if len(number) < lengths[0]:
        message = "This number is missing some digits."
    elif len(number) == lengths[0]:
        message = "Check this number for a mistyped digit."
    else:
        message = f"This number has too many digits{', or a mistyped one' if is_whole else ''}."
    raise _card_error("incorrect_number" if could_be_issued else "invalid_number", "number", message)


def _expiry(typed: TypedCard, now_ms: int, may_be_expired: bool) -> tuple[int, int]:
    if not (typed_month := _MONTH.fullmatch(_plain(typed.exp_month))):
        raise invalid_expiry("month", "must be from 1 to 12")
    if not (typed_year := _YEAR.fullmatch(_plain(typed.exp_year))):
        raise invalid_expiry("year", "must be written as 30 or 2030")
    month, year = int(typed_month[0]), 2000 + int(typed_year[1])
    check_expiry(month, year, now_ms, may_be_expired=may_be_expired)
    return month, year


def _plain(text: str | None) -> str:
    if text and len(text) > MAX_TYPED_CHARS:
        raise Refusal("parameter_invalid", f"A card's field has at most {MAX_TYPED_CHARS} characters.", param="card")
    return unicodedata.normalize("NFKC", text or "").strip()  # a Japanese keyboard types full-width digits


def _card_error(code: str, param: str, message: str) -> Refusal:
    return Refusal(code, message, param=param, status=402, type="card_error")
