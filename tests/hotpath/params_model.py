"""What the compiled parameter readers must do, as one walk over a schema in plain Python."""

import re

from msgspec import inspect

from gateway.core.errors import Refusal
from gateway.core.params import invalid, missing

WHOLE = re.compile(r"-?[0-9]{1,18}")


def read(info, value, param=""):
    return READERS[type(info)](info, value, param)


def struct(info, value, param):
    def path(name):
        return f"{param}[{name}]" if param else name

    fields, arguments = {field.encode_name: field for field in info.fields}, {}
    for name, given in an_object(value, param).items():
        if name not in fields:
            raise Refusal("parameter_unknown", f"Received unknown parameter: {path(name)}", param=path(name))
        arguments[fields[name].name] = read(fields[name].type, given, path(name))
    for name, field in fields.items():
        if field.required and name not in value:
            raise missing(path(name))
    return info.cls(**arguments)


def an_object(value, param):
    if type(value) is not dict:
        raise invalid(param, f"an object, as in {param}[name]=value")
    return value


def union(info, value, param):
    if info.includes_none and value in (None, ""):
        return None
    structs = [each for each in info.types if type(each) is inspect.StructType]
    scalars = [each for each in info.types if type(each) not in (inspect.StructType, inspect.NoneType)]
    for member in (structs or scalars) if type(value) is dict else (scalars or structs):
        try:
            return read(member, value, param)
        except Refusal as refusal:
            last = refusal
    raise last


def text(info, value, param):
    value, limit = str(value) if type(value) is int else value, info.max_length or 5_000
    if value in (None, ""):
        raise invalid(param, "given a value, because it cannot be unset", "parameter_invalid_empty")
    if type(value) is not str or "\0" in value:
        raise invalid(param, "a string with no NUL character")
    if value[limit:]:
        raise invalid(param, f"at most {limit} characters long")
    if info.pattern and not re.fullmatch(info.pattern, value):
        raise invalid(param, f"text that matches {info.pattern}")
    return value


def integer(info, value, param):
    if type(value) is not int and not (type(value) is str and WHOLE.fullmatch(value)):
        raise invalid(param, "a whole number of at most 18 digits", "parameter_invalid_integer")
    if int(value) < (low := -(10**18) if info.ge is None else info.ge):
        raise invalid(param, f"at least {low}", "parameter_invalid_integer")
    if int(value) > (high := 10**18 if info.le is None else info.le):
        raise invalid(param, f"at most {high}", "parameter_invalid_integer")
    return int(value)


def boolean(_info, value, param):
    if str(value).lower() not in ("true", "false"):
        raise invalid(param, "true or false")
    return str(value).lower() == "true"


def literal(info, value, param):
    if value not in info.values:
        raise invalid(param, f"one of {', '.join(info.values)}")
    return value


def array(info, value, param):
    if type(value) is dict and all(map(WHOLE.fullmatch, value)):
        value = [item for _, item in sorted(value.items(), key=lambda pair: int(pair[0]))]
    if type(value) is not list:
        raise invalid(param, f"an array, as in {param}[]=value")
    if value[(limit := info.max_length or 250) :]:
        raise invalid(param, f"an array of at most {limit} items")
    return tuple(read(info.item_type, item, f"{param}[{index}]") for index, item in enumerate(value))


def mapping(info, value, param):
    return {
        read(info.key_type, name, f"{param} key"): read(info.value_type, item, f"{param}[{name}]")
        for name, item in an_object(value, param).items()
    }


def anything(info, value, param):
    if type(value) is dict:
        return mapping(inspect.DictType(inspect.StrType(), info), value, param)
    members = inspect.VarTupleType(info), inspect.BoolType(), inspect.StrType(), inspect.NoneType()
    return union(inspect.UnionType(members), value, param)


READERS = {
    inspect.AnyType: anything,
    inspect.StructType: struct,
    inspect.UnionType: union,
    inspect.StrType: text,
    inspect.IntType: integer,
    inspect.BoolType: boolean,
    inspect.LiteralType: literal,
    inspect.VarTupleType: array,
    inspect.DictType: mapping,
}
