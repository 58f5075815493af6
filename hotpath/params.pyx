# cython: language_level=3, auto_pickle=False
"""Readers that turn decoded form or JSON fields into typed values. They nest as a schema's types do."""

cimport cython

cdef enum:
    MAX_DIGITS = 18  # Any such number fits a signed 64-bit integer.


class ParamError(ValueError):
    """Never quotes the value, which may be a card number or a secret in the wrong field."""

    def __init__(self, code, param, expected=""):
        super().__init__(code)
        self.code = code
        self.param = param
        self.expected = expected


cdef object invalid(param, expected):
    return ParamError("parameter_invalid", param, expected)


cdef inline bint is_empty(value) except -1:
    return value is None or (isinstance(value, str) and len(<str>value) == 0)


cdef bint is_integer(str text) except -1:
    cdef Py_ssize_t index, start = 1 if text.startswith("-") else 0
    cdef Py_UCS4 character
    if not 1 <= len(text) - start <= MAX_DIGITS:
        return False
    for index in range(start, len(text)):
        character = text[index]
        if character < "0" or character > "9":
            return False
    return True


cdef dict as_object(value, str param):
    if not isinstance(value, dict):
        raise invalid(param, f"an object, as in {param}[name]=value")
    return <dict>value


cdef class Reader:
    def read(self, value):
        return self.take(value, "")

    cdef object take(self, value, str param):
        raise NotImplementedError


@cython.final
cdef class Text(Reader):
    cdef Py_ssize_t max_chars
    cdef object pattern

    def __init__(self, Py_ssize_t max_chars, pattern):
        self.max_chars = max_chars
        self.pattern = pattern

    cdef object take(self, value, str param):
        if type(value) is int:  # JSON callers send numbers where a form would have had their digits.
            value = str(value)
        if is_empty(value):
            raise ParamError("parameter_invalid_empty", param, "given a value, because it cannot be unset")
        if not isinstance(value, str) or "\0" in <str>value:
            raise invalid(param, "a string with no NUL character")
        if len(<str>value) > self.max_chars:
            raise invalid(param, f"at most {self.max_chars} characters long")
        if self.pattern is not None and not self.pattern.fullmatch(value):
            raise invalid(param, f"text that matches {self.pattern.pattern}")
        return value


@cython.final
cdef class Integer(Reader):
    cdef object low, high

    def __init__(self, low, high):
        self.low = low
        self.high = high

    cdef object take(self, value, str param):
        if isinstance(value, str) and is_integer(<str>value):
            value = int(value)
        if type(value) is not int:
            expected = f"a whole number of at most {<int>MAX_DIGITS} digits"
        elif value < self.low:
            expected = f"at least {self.low}"
        elif value > self.high:
            expected = f"at most {self.high}"
        else:
            return value
        raise ParamError("parameter_invalid_integer", param, expected)


@cython.final
cdef class Boolean(Reader):
    cdef object take(self, value, str param):
        if value is True or value is False:
            return value
        if isinstance(value, str):
            word = value.lower()
            if word == "true" or word == "false":
                return word == "true"
        raise invalid(param, "true or false")


@cython.final
cdef class Choice(Reader):
    cdef tuple values

    def __init__(self, tuple values not None):
        self.values = values

    cdef object take(self, value, str param):
        if value not in self.values:
            raise invalid(param, "one of " + ", ".join(map(str, self.values)))
        return value


@cython.final
cdef class Array(Reader):
    cdef Reader item
    cdef Py_ssize_t max_items

    def __cinit__(self, Reader item not None, Py_ssize_t max_items):
        self.item = item
        self.max_items = max_items

    cdef object take(self, value, str param):
        if isinstance(value, dict) and all([is_integer(index) for index in value]):
            value = [value[index] for index in sorted(value, key=int)]
        if not isinstance(value, list):
            raise invalid(param, f"an array, as in {param}[]=value")
        if len(value) > self.max_items:
            raise invalid(param, f"an array of at most {self.max_items} items")
        return tuple([self.item.take(given, f"{param}[{place}]") for place, given in enumerate(value)])


@cython.final
cdef class Map(Reader):
    cdef Reader key, item

    def __cinit__(self, Reader key not None, Reader item not None):
        self.key = key
        self.item = item

    cdef object take(self, value, str param):
        cdef dict taken = {}
        cdef str key_param = f"{param} key"
        for name, given in as_object(value, param).items():
            key = self.key.take(name, key_param)
            taken[key] = self.item.take(given, f"{param}[{name}]")
        return taken


@cython.final
cdef class Field:
    cdef str attribute
    cdef Reader reader

    def __cinit__(self, str attribute not None, Reader reader not None):
        self.attribute = attribute
        self.reader = reader


@cython.final
cdef class Object(Reader):
    cdef object build
    cdef dict fields
    cdef tuple required

    def __cinit__(self, build, dict fields not None, tuple required not None):
        self.build = build
        self.fields = dict(fields)
        self.required = required

    cdef object take(self, value, str param):
        cdef dict sent = as_object(value, param), arguments = {}
        cdef Field field
        cdef str inner
        for name, given in sent.items():
            inner = f"{param}[{name}]" if param else name
            field = self.fields.get(name)
            if field is None:
                raise ParamError("parameter_unknown", inner)
            arguments[field.attribute] = field.reader.take(given, inner)
        for name in self.required:
            if name not in sent:
                raise ParamError("parameter_missing", f"{param}[{name}]" if param else name)
        return self.build(**arguments)


@cython.final
cdef class Either(Reader):
    """A dict goes to `nested`, if there is one. Anything else goes to `first`, and to `second` if that refuses it."""

    cdef Reader first, second, nested

    def __cinit__(self, Reader first not None, Reader second, Reader nested):
        self.first = first
        self.second = second
        self.nested = nested

    cdef object take(self, value, str param):
        if self.nested is not None and isinstance(value, dict):
            return self.nested.take(value, param)
        try:
            return self.first.take(value, param)
        except ParamError:
            if self.second is None:
                raise
        return self.second.take(value, param)


@cython.final
cdef class Nullable(Reader):
    cdef Reader inner

    def __cinit__(self, Reader inner not None):
        self.inner = inner

    cdef object take(self, value, str param):
        return None if is_empty(value) else self.inner.take(value, param)


def attributes_set(source, tuple names not None, unset):
    """Those of the named attributes that `source` has, and that are not `unset`."""
    cdef dict found = {}
    for name in names:
        value = getattr(source, name, unset)
        if value is not unset:
            found[name] = value
    return found
