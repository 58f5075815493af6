"""Masks card numbers in a provider's replies and callbacks before they leave the CDE. It may echo one anywhere.

Some providers' own references are all digits, and one in ten of those passes for a card number. Their adapters have a
`reference_fields` attribute: the JSON names under which such references come. Those are not masked.
"""

import json
import re

from msgspec import structs

from adapters.interface import Adapter
from adapters.vocabulary import Action, Reason, Result, unknown
from hotpath import count_digits, mask_card_numbers

MIN_CARD_DIGITS = 12
MAX_CODE_CHARS = 200
MAX_REFERENCE_CHARS = 255  # Stripe's limit for its ids, which is the widest
MAX_URL_CHARS = 16_384  # a challenge's URL can carry its whole state

_DIGIT_RUN = re.compile(r"[0-9](?:%20|[0-9 +._-])*")  # it cannot fail part way, so no text is read twice
_NOT_DIGITS = re.compile(r"%20|[^0-9]")
_STRING = r'"(?:[^"\\]|\\.)*+"'
_JSON_SCALAR = re.compile(rf"(?:(?P<name>{_STRING})(?P<colon>\s*:\s*))?(?P<value>{_STRING}|-?[0-9][0-9.eE+-]*)")


def reference_fields(adapter: Adapter) -> frozenset[str]:
    return getattr(adapter, "reference_fields", frozenset())


def mask_text(text: str, sent: str | None = None) -> str:
    """`sent` is the number that the provider was given, which need not be of a scheme that we know."""
    if count_digits(text) < MIN_CARD_DIGITS:  # nearly every text
        return text
    return _mask_sent(mask_card_numbers(text.encode(errors="surrogatepass")).decode(errors="surrogatepass"), sent)


def _mask_sent(text: str, sent: str | None) -> str:
    if sent is None:
        return text
    return _DIGIT_RUN.sub(lambda run: "*" * len(run[0]) if sent in _NOT_DIGITS.sub("", run[0]) else run[0], text)


def mask_result(result: Result, sent: str | None, *, numeric_references: bool = False) -> Result:
    """A reference or URL that is too long or unprintable cannot be cut to fit, so the outcome is unknown."""
    code, action, provider_ref, network_ref = result.raw_code, result.action, result.provider_ref, result.network_ref
    if code:
        code = "".join(char if char.isprintable() else " " for char in mask_text(code, sent)[:MAX_CODE_CHARS])
    if action and not _fits(action.url, MAX_URL_CHARS):
        return unknown(Reason.UNCLEAR_REPLY, code)
    may_hold_card = bool(code or action)
    for reference in (provider_ref, network_ref):
        if reference:
            if not _fits(reference, MAX_REFERENCE_CHARS):
                return unknown(Reason.UNCLEAR_REPLY, code)
            may_hold_card = may_hold_card or count_digits(reference) >= MIN_CARD_DIGITS
    if not may_hold_card:
        return result
    return structs.replace(
        result,
        raw_code=code,
        provider_ref=_mask_reference(provider_ref, sent, numeric_references),
        network_ref=_mask_reference(network_ref, sent, numeric_references),
        action=action and Action(action.kind, mask_text(action.url, sent)),
    )


def _fits(text: str, max_chars: int) -> bool:
    return len(text) <= max_chars and text.isprintable()


def _mask_reference(reference: str | None, sent: str | None, numeric: bool) -> str | None:
    if reference is None:
        return None
    return _mask_sent(reference, sent) if numeric and reference.isdigit() else mask_text(reference, sent)


def mask_body(body: bytes, references: frozenset[str]) -> bytes:
    """JSON stays valid, and keeps every byte outside the strings and numbers that are masked."""
    try:
        text = body.decode()
        json.loads(text, parse_int=str)  # `int` would refuse a very long one
    except (ValueError, RecursionError):
        return mask_card_numbers(body)

    def mask_member(match: re.Match[str]) -> str:
        name, value = match["name"], match["value"]
        if name is None:
            return _mask_scalar(value)
        if name[1:-1] in references and value.strip('"').isdigit():
            return match[0]
        if name == '"client_secret"':  # Stripe's, with which the intent there could be confirmed again
            return f'{name}{match["colon"]}"***"'
        return _mask_scalar(name) + match["colon"] + _mask_scalar(value)

    return _JSON_SCALAR.sub(mask_member, text).encode()


def _mask_scalar(source: str) -> str:
    if source.startswith('"'):
        text = json.loads(source) if "\\" in source else source[1:-1]
    else:
        text = source.partition(".")[0]  # the digits of a fraction are no card
    masked = mask_text(text)
    return source if masked == text else json.dumps(masked)
