"""Reads JSON so that the result depends on the bytes alone: not on rounding, the stack's depth or the order of keys."""

import json
import re
from decimal import Decimal, InvalidOperation
from itertools import accumulate
from typing import Any, NoReturn

MAX_BYTES = 1024 * 1024  # an update is about 220 bytes; reading this many can take half a second
MAX_DEPTH = 100  # an update has one level; Python's parser gives up at a depth that varies with its caller
_HUGE = Decimal(10**30)  # stands for any integer that is larger, all of which are out of every field's range

ONE_TO_A_LINE = "Send several updates as application/x-ndjson, one to a line."
REPEATED = object()  # the value of a key that an object has twice, since parsers differ on which one counts

_STRING = re.compile(rb'"(?:[^"\\]|\\.)*+"?', re.DOTALL)
_BRACKET = re.compile(rb"[][{}]")


class NotJson(Exception):
    pass


def read_exactly(raw: bytes) -> Any:
    """A number with no fraction is an int however it is written, as in JSON Schema. Any other is a Decimal."""
    if len(raw) > MAX_BYTES:
        raise NotJson(f"It is longer than {MAX_BYTES} bytes.")
    brackets = _BRACKET.findall(_STRING.sub(b"", raw))
    if max(accumulate(1 if bracket in b"[{" else -1 for bracket in brackets), default=0) > MAX_DEPTH:
        raise NotJson(f"It is nested more than {MAX_DEPTH} levels deep.")
    try:
        return _decode(raw.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise NotJson("It is not UTF-8.") from None
    except json.JSONDecodeError as error:
        advice = f" {ONE_TO_A_LINE}" if error.msg == "Extra data" else ""
        raise NotJson(f"It is not JSON: {error}.{advice}") from None


def _number(text: str) -> int | Decimal:
    try:
        number = Decimal(text)
    except InvalidOperation:  # an exponent of 19 digits or more
        return _number(text.lower().partition("e")[0] + ("e-" if "e-" in text.lower() else "e") + str(2 * MAX_BYTES))
    if number != number.to_integral_value():
        return number
    return int(number if number.copy_abs() < _HUGE else _HUGE.copy_sign(number))


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        members[key] = REPEATED if key in members else value
    return members


def _constant(name: str) -> NoReturn:
    raise NotJson(f"It is not JSON, which has no {name}.")


_decode = json.JSONDecoder(
    parse_int=_number, parse_float=_number, parse_constant=_constant, object_pairs_hook=_object
).decode
