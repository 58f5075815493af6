"""Decides whether digits are a card number or a merchant's reference.

One random 16-digit id in 25 has a card's prefix and check digit. So in a field that holds references, an unbroken run
of digits counts as a card only on further evidence. In any other field, and anywhere if it is written in groups,
whatever reads as a card number is treated as one.
"""

import re
from collections.abc import Collection, Iterator

from msgspec import Struct

from hotpath import find_card_numbers

# The fields, at any depth, that hold a merchant's own ids. A return URL usually names the order.
# `network_ref` is a card scheme's id of a payment, which often has 15 digits.
REFERENCE_FIELDS = frozenset(
    {"order_reference", "metadata", "return_url", "tracking_number", "shipping_tracking_number", "network_ref"}
    | {"client_reference_id", "success_url", "cancel_url", "image", "images", "url", "lookup_key", "lookup_keys"}
)
MAX_DEPTH = 128  # levels of containers, as for the compiled search
NEARBY_WORDS = 4  # on each side of a number
NEARBY_CHARS = 80  # in which those words are looked for

# Those that the schemes and the providers give out for testing, and the sandbox's own.
_PUBLISHED = """
4242424242424242 4111111111111111 4012888888881881 4000056655665556 4444333322221111 4917610000000000 4988438843884305
4000000000000002 4000000000009995 4000000000009987 4000000000009979 4000000000000069 4000000000000127 4000000000000119
4000002760003184 4000002500003155 4000000000003220 4000000000003055 4000000000003063 4000000000000259 4000000000007726
4000000000005126 4000000000000077 4000000000000341 4000000000000101 4000000000000010 4000000000000028 4100000000000019
4000009900000012 4000009900000020 4000009900000038 4000009900000046 4000009900000053 4111111145551142 4000003560000008
5555555555554444 5105105105105100 5200828282828210 5454545454545454 5555444433331111 5500000000000004 2223003122003222
378282246310005 371449635398431 378734493671000 370000000000002 6011111111111117 6011000990139424 6011981111111113
30569309025904 38520000023237 36227206271667 3056930009020004 3566002020360505 3530111333300000 6200000000000005
6200000000000047 6205500000000000004 6759649826438453 6555900000604105
"""
TEST_NUMBERS = frozenset(_PUBLISHED.split())

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")  # also splits camelCase
_CARD_WORD = re.compile(
    r"(?:(?:credit|debit|bank|payment|master)?cards?|cc|pan)(?:n|no|nr|num|number|holder)?"
    r"|visa|amex|maestro|rupay|diners|jcb|unionpay|cv[cv]2?",
    re.IGNORECASE,
)


class SuspectNumber(Struct, frozen=True, gc=False):
    """Digits that read as a card number."""

    digits: str
    is_card: bool  # otherwise they are a reference, unless they are the payment's own card

    def __repr__(self) -> str:
        return "<Suspect>"

    def matches(self, first_six: str, last_four: str) -> bool:
        """The gateway knows only these digits of a card. An id has both by chance once in ten billion times."""
        return self.digits.startswith(first_six) and self.digits.endswith(last_four)


def find_suspect_numbers(
    name: str, value: object, references: Collection[str] = REFERENCE_FIELDS, in_reference: bool = False, depth: int = 0
) -> Iterator[SuspectNumber]:
    """Searches a field's name and value. It is slow, so ask `holds_card_number` first."""
    in_reference = in_reference or name in references
    for start, end in find_card_numbers(name):
        yield SuspectNumber(name[start:end], is_card=True)
    if depth > MAX_DEPTH:
        yield SuspectNumber("", is_card=True)  # what cannot be searched must not pass as clean
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from find_suspect_numbers(str(key), item, references, in_reference, depth + 1)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from find_suspect_numbers(name[:NEARBY_CHARS], item, references, in_reference, depth + 1)
    elif isinstance(value, str) or (isinstance(value, int) and value.bit_length() <= 64):
        text = str(value)
        for start, end in find_card_numbers(text):
            yield SuspectNumber(text[start:end], not in_reference or _has_evidence(name, text, start, end))


def holds_card(name: str, value: object, references: Collection[str] = REFERENCE_FIELDS) -> bool:
    return any(each.is_card for each in find_suspect_numbers(name, value, references))


def _has_evidence(name: str, text: str, start: int, end: int) -> bool:
    if not text[start:end].isdigit() or text[start:end] in TEST_NUMBERS:
        return True
    before = _WORD.findall(text, max(start - NEARBY_CHARS, 0), start)[-NEARBY_WORDS:]
    after = _WORD.findall(text, end, end + NEARBY_CHARS)[:NEARBY_WORDS]
    return any(map(_CARD_WORD.fullmatch, (*_WORD.findall(name[:NEARBY_CHARS]), *before, *after)))
