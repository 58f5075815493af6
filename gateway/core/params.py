"""Turns decoded form or JSON fields into a typed struct, refusing in Stripe's terms.

A form has only strings and string-keyed maps, so the struct's schema decides what `a[0]=1` means. An empty
string (or JSON's null) unsets: it gives None where the field allows None, and is refused elsewhere.
"""

import re
from functools import cache
from typing import Any, TypeVar

from msgspec import Struct, inspect

from gateway.core.errors import Refusal
from gateway.core.http import MAX_DEPTH
from hotpath import params as readers

S = TypeVar("S", bound=Struct)

MAX_TEXT_CHARS = 5_000  # Stripe's own limit for a string with no tighter one
MAX_LIST_ITEMS = 250
MAX_INTEGER = 10**18  # fits PostgreSQL's bigint


def parse_params(fields: dict[str, Any], schema: type[S]) -> S:
    try:
        parsed: S = _reader_of(schema).read(fields)
    except readers.ParamError as error:
        raise _refusal(error) from None
    return parsed


def invalid(param: str, expected: str, code: str = "parameter_invalid") -> Refusal:
    # The value is never quoted: it may be a card number or a secret in the wrong field.
    return Refusal(code, f"Invalid {param}: must be {expected}.", param=param)


def missing(param: str) -> Refusal:
    return Refusal("parameter_missing", f"Missing required param: {param}.", param=param)


def _refusal(error: readers.ParamError) -> Refusal:
    if error.code == "parameter_unknown":
        return Refusal(error.code, f"Received unknown parameter: {error.param}", param=error.param)
    if error.code == "parameter_missing":
        return missing(error.param)
    return invalid(error.param, error.expected, error.code)


@cache
def _reader_of(schema: type[Struct]) -> readers.Reader:
    return _reader(inspect.type_info(schema))


def _reader(info: inspect.Type) -> readers.Reader:
    match info:
        case inspect.Metadata():
            return _reader(info.type)
        case inspect.StructType():
            fields = {field.encode_name: readers.Field(field.name, _reader(field.type)) for field in info.fields}
            return readers.Object(info.cls, fields, tuple(field.encode_name for field in info.fields if field.required))
        case inspect.UnionType():
            return readers.Nullable(_union(info)) if info.includes_none else _union(info)
        case inspect.StrType():
            return readers.Text(info.max_length or MAX_TEXT_CHARS, re.compile(info.pattern) if info.pattern else None)
        case inspect.IntType():
            return readers.Integer(
                -MAX_INTEGER if info.ge is None else info.ge, MAX_INTEGER if info.le is None else info.le
            )
        case inspect.BoolType():
            return readers.Boolean()
        case inspect.LiteralType():
            return readers.Choice(info.values)
        case inspect.VarTupleType():
            return readers.Array(_reader(info.item_type), info.max_length or MAX_LIST_ITEMS)
        case inspect.DictType():
            return readers.Map(_reader(info.key_type), _reader(info.value_type))
        case inspect.AnyType():
            return _anything(MAX_DEPTH)
    raise TypeError(f"no reader for {info}")


@cache
def _anything(levels: int) -> readers.Reader:
    """For a parameter that is accepted and not used, so that its inner names are not checked."""
    text = readers.Text(MAX_TEXT_CHARS, None)
    reader = readers.Either(readers.Boolean(), text, None)
    if levels:
        inner = _anything(levels - 1)
        reader = readers.Either(readers.Array(inner, MAX_LIST_ITEMS), reader, readers.Map(text, inner))
    return readers.Nullable(reader)


def _union(info: inspect.UnionType) -> readers.Reader:
    """Unions hold None, at most one object type, and scalars, which are tried in order."""
    members = [member for member in info.types if not isinstance(member, inspect.NoneType)]
    if len(members) == 1:
        return _reader(members[0])
    nested = next((_reader(member) for member in members if isinstance(member, inspect.StructType)), None)
    scalars = [_reader(member) for member in members if not isinstance(member, inspect.StructType)]
    reader = readers.Either(scalars.pop(), None, nested)
    while scalars:
        reader = readers.Either(scalars.pop(), reader, nested)
    return reader
