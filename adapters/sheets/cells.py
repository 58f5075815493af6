"""Currencies, references and labels in a settlement file. None that comes out holds a card number."""

import re
from functools import lru_cache

from gateway.core.money import EXPONENTS
from hotpath import mask_card_numbers

MAX_SHOWN_CHARS = 80  # of a cell, in a label or an error
MAX_REMEMBERED = 1_024  # spellings of currencies, types and batches, which repeat on every line

_is_plain = re.compile(r"[A-Za-z0-9_-]{1,255}").fullmatch  # 255 is Stripe's limit, which is the widest
_NUMBER_FORMAT = re.compile(r"^([0-9]{1,9})[.,]00?$")  # Adyen's batch 42, shown as 42.0
_is_rounded = re.compile(r"[0-9](?:[.,][0-9]+)?E\+[0-9]+", re.IGNORECASE).fullmatch


class BadCell(Exception):
    """The cause and what to do. Whoever knows the line adds it."""


def shown(text: str) -> str:
    """Masked before it is cut, so that no part of a card number is left."""
    masked = mask_card_numbers(text.encode(errors="replace")).decode()[:MAX_SHOWN_CHARS]
    return "".join(char if char.isprintable() else " " for char in masked)


@lru_cache(MAX_REMEMBERED)
def word(text: str) -> str:
    """A column's or a type's name, without its case, spaces and punctuation."""
    return "".join(filter(str.isalnum, text.lower()))


@lru_cache(MAX_REMEMBERED)
def currency_code(text: str) -> str:
    if text.lower() not in EXPONENTS:
        raise BadCell(f"The currency is '{shown(text)}', which is not an ISO 4217 code such as USD.")
    return text.lower()


def their_reference(text: str) -> str:
    if not text:
        return ""
    if _is_plain(text):
        return mask_card_numbers(text.encode()).decode()
    if _is_rounded(text):
        raise BadCell(
            f"A spreadsheet has rounded the reference {shown(text)}, and its digits are lost. "
            "Import the file as the provider sent it."
        )
    raise BadCell(f"'{shown(text)}' is not a reference: it may have only letters, digits, - and _.")


def our_reference(text: str) -> str:
    """Another program that uses the same account may put anything here. That is no reference of ours."""
    return text if text and _is_plain(text) and mask_card_numbers(encoded := text.encode()) == encoded else ""


@lru_cache(MAX_REMEMBERED)
def batch_id(text: str) -> str:
    if not text:
        raise BadCell("The line names no batch or payout. Remove it if it was added by hand, as a total is.")
    return their_reference(_NUMBER_FORMAT.sub(r"\1", text))
