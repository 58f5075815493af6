"""Turns decoded form or JSON fields into a typed struct, refusing in Stripe's terms.

A form has only strings and string-keyed maps, so the struct's schema decides what `a[0]=1` means. An empty
string (or JSON's null) unsets: it gives None where the field allows None, and is refused elsewhere.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from msgspec import Struct, inspect

from gateway.core.errors import Refusal

S = TypeVar("S", bound=Struct)
Reader = Callable[[Any, str], Any]

MAX_TEXT_CHARS = 5_000  # Stripe's own limit for a string with no tighter one
MAX_LIST_ITEMS = 250

_INTEGER = re.compile(r"-?[0-9]{1,18}")
_BOOLEANS = {"true": True, "false": False}


def parse_params(fields: dict[str, Any], schema: type[S]) -> S:
    parsed: S = _reader_of(schema)(fields, "")
    return parsed


def invalid(param: str, expected: str, code: str = "parameter_invalid") -> Refusal:
    # The value is never quoted: it may be a card number or a secret in the wrong field.
    return Refusal(code, f"Invalid {param}: must be {expected}.", param=param)


def missing(param: str) -> Refusal:
    return Refusal("parameter_missing", f"Missing required param: {param}.", param=param)


@cache
def _reader_of(schema: type[Struct]) -> Reader:
    return _reader(inspect.type_info(schema))


def _reader(info: inspect.Type) -> Reader:
    match info:
        case inspect.Metadata():
            return _reader(info.type)
        case inspect.StructType():
            return _struct(info)
        case inspect.UnionType():
            return _union(info)
        case inspect.StrType():
            return _text(info)
        case inspect.IntType():
            return _integer(info)
        case inspect.BoolType():
            return _boolean
        case inspect.LiteralType():
            return _choice(info)
        case inspect.VarTupleType():
            return _list(info)
        case inspect.DictType():
            return _map(info)
    raise TypeError(f"no reader for {info}")


def _struct(info: inspect.StructType) -> Reader:
    readers = {field.encode_name: (field.name, _reader(field.type)) for field in info.fields}
    required = [field.encode_name for field in info.fields if field.required]
    build = info.cls

    def read(value: Any, param: str) -> Any:
        if not isinstance(value, dict):
            raise invalid(param, f"an object, as in {param}[name]=value")
        arguments = {}
        for name, given in value.items():
            inner = f"{param}[{name}]" if param else name
            if name not in readers:
                raise Refusal("parameter_unknown", f"Received unknown parameter: {inner}", param=inner)
            attribute, reader = readers[name]
            arguments[attribute] = reader(given, inner)
        for name in required:
            if name not in value:
                raise missing(f"{param}[{name}]" if param else name)
        return build(**arguments)

    return read


def _union(info: inspect.UnionType) -> Reader:
    """Unions hold None, at most one object type, and scalars, which are tried in order."""
    nullable = info.includes_none
    members = [member for member in info.types if not isinstance(member, inspect.NoneType)]
    objects = [_reader(member) for member in members if isinstance(member, inspect.StructType)]
    *others, last = [_reader(m) for m in members if not isinstance(m, inspect.StructType)] or objects

    def read(value: Any, param: str) -> Any:
        if nullable and (value is None or value == ""):
            return None
        if objects and isinstance(value, dict):
            return objects[0](value, param)
        for reader in others:
            try:
                return reader(value, param)
            except Refusal:
                continue
        return last(value, param)

    return read


def _text(info: inspect.StrType) -> Reader:
    limit = info.max_length or MAX_TEXT_CHARS
    pattern = info.pattern and re.compile(info.pattern)

    def read(value: Any, param: str) -> str:
        if type(value) is int:  # JSON callers send numbers where a form would have had their digits
            value = str(value)
        if value is None or value == "":
            raise invalid(param, "given a value, because it cannot be unset", "parameter_invalid_empty")
        if not isinstance(value, str) or "\0" in value:
            raise invalid(param, "a string with no NUL character")
        if len(value) > limit:
            raise invalid(param, f"at most {limit} characters long")
        if pattern and not pattern.fullmatch(value):
            raise invalid(param, f"text that matches {info.pattern}")
        return value

    return read


def _integer(info: inspect.IntType) -> Reader:
    low = -(10**18) if info.ge is None else info.ge
    high = 10**18 if info.le is None else info.le

    def read(value: Any, param: str) -> int:
        if isinstance(value, str) and _INTEGER.fullmatch(value):
            value = int(value)
        if type(value) is not int:
            raise invalid(param, "a whole number of at most 18 digits", "parameter_invalid_integer")
        if not low <= value <= high:
            bound = f"at least {low}" if value < low else f"at most {high}"
            raise invalid(param, bound, "parameter_invalid_integer")
        return value

    return read


def _boolean(value: Any, param: str) -> bool:
    if isinstance(value, str):
        value = _BOOLEANS.get(value.lower())
    if not isinstance(value, bool):
        raise invalid(param, "true or false")
    return value


def _choice(info: inspect.LiteralType) -> Reader:
    def read(value: Any, param: str) -> Any:
        if value not in info.values:
            raise invalid(param, "one of " + ", ".join(map(str, info.values)))
        return value

    return read


def _list(info: inspect.VarTupleType) -> Reader:
    item = _reader(info.item_type)
    limit = info.max_length or MAX_LIST_ITEMS

    def read(value: Any, param: str) -> tuple[Any, ...]:
        if isinstance(value, dict) and all(_INTEGER.fullmatch(index) for index in value):
            value = [value[index] for index in sorted(value, key=int)]
        if not isinstance(value, list):
            raise invalid(param, f"an array, as in {param}[]=value")
        if len(value) > limit:
            raise invalid(param, f"an array of at most {limit} items")
        return tuple(item(given, f"{param}[{index}]") for index, given in enumerate(value))

    return read


def _map(info: inspect.DictType) -> Reader:
    key, item = _reader(info.key_type), _reader(info.value_type)

    def read(value: Any, param: str) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise invalid(param, f"an object, as in {param}[name]=value")
        return {key(name, f"{param} key"): item(given, f"{param}[{name}]") for name, given in value.items()}

    return read
