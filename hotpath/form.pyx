# cython: language_level=3
"""Decodes application/x-www-form-urlencoded bodies with Stripe's bracket nesting, in one pass."""

from cpython.bytes cimport PyBytes_FromObject
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.string cimport memchr

cdef enum:
    # Characters of a name that a message repeats: enough for any real name, while a message stays one line.
    MAX_QUOTED_NAME = 100


class FormError(ValueError):
    """The form cannot be decoded. `param` is the decoded name of the field at fault, where it has one."""

    def __init__(self, message, param=None):
        super().__init__(message)
        self.param = param


def decode_form(data, *, Py_ssize_t max_fields=1000, Py_ssize_t max_depth=6):
    """Return nested dicts whose leaves are strings, or lists of strings for names that end in `[]`."""
    cdef bytes body = PyBytes_FromObject(data)
    cdef const char* at = body
    cdef const char* end = at + len(body)
    cdef const char* pair_end
    cdef Py_ssize_t fields = 0
    cdef dict form = {}
    cdef char* scratch = <char*>PyMem_Malloc(len(body) + 1)
    if scratch == NULL:
        raise MemoryError
    try:
        while at < end:
            pair_end = find(at, end, c'&')
            if pair_end > at:
                fields += 1
                if fields > max_fields:
                    raise FormError(f"The request has more than {max_fields} parameters. Send fewer.")
                add_pair(form, at, pair_end, scratch, max_depth)
            at = pair_end + 1
    finally:
        PyMem_Free(scratch)
    return form


cdef int add_pair(dict form, const char* at, const char* end, char* scratch, Py_ssize_t max_depth) except -1:
    cdef const char* equals = find(at, end, c'=')
    cdef char* name_end = unescape(at, equals, scratch)
    cdef char* value_end = unescape(equals + 1, end, name_end) if equals < end else name_end
    try:
        name = text(scratch, name_end)
    except UnicodeDecodeError:
        raise FormError("A parameter's name is not valid UTF-8. Encode the request as UTF-8.") from None
    if find(scratch, name_end, 0) < name_end:
        raise FormError("A parameter's name contains a NUL character. Remove it.")
    check_name(name, scratch, name_end, max_depth)
    try:
        value = text(name_end, value_end)
    except UnicodeDecodeError:
        raise refusal(name, "is not valid UTF-8. Encode it as UTF-8, and a percent sign as %25.") from None
    if find(name_end, value_end, 0) < value_end:
        raise refusal(name, "contains a NUL character. Remove it.")
    return store(form, name, scratch, name_end, value)


cdef int check_name(str name, const char* start, const char* end, Py_ssize_t max_depth) except -1:
    # These messages leave the name out: a malformed one is often a value, or a JSON body, in the wrong place.
    cdef const char* at = next_bracket(start, end)
    cdef const char* close
    cdef Py_ssize_t depth = 1
    if start == end or start[0] == c'[':
        raise FormError("A parameter has no name. Send each one as name=value.", name or None)
    while at < end:
        close = next_bracket(at + 1, end)
        if at[0] != c'[' or close == end or close[0] != c']' or (close == at + 1 and close + 1 < end):
            raise FormError(
                "A parameter's name has malformed brackets. Write name[key][key], with [] only at the end.", name
            )
        depth += 1
        at = close + 1
    if depth > max_depth:
        raise refusal(name, f"is nested more than {max_depth} levels deep. Flatten it.")
    return 0


cdef int store(dict node, str name, const char* start, const char* end, str value) except -1:
    """Put the value where a name that has passed check_name says."""
    cdef const char* at = find(start, end, c'[')
    cdef const char* close
    key = name if at == end else text(start, at)
    while at < end:
        close = find(at, end, c']')
        container = list if close == at + 1 else dict
        child = node.get(key)
        if child is None:
            child = node[key] = [] if container is list else {}
        elif type(child) is not container:
            raise shape_conflict(name)
        if container is list:
            (<list>child).append(value)
            return 0
        node = <dict>child
        key = text(at + 1, close)
        at = close + 1
    held = node.setdefault(key, value)
    if type(held) is not str:
        raise shape_conflict(name)
    if held is not value and held != value:
        raise refusal(name, "was given twice with different values. Send it once.")
    return 0


cdef shape_conflict(str name):
    return refusal(
        name, "clashes with an earlier one. A name can hold a value, [keys] or a [] list, but only one of them."
    )


cdef refusal(str name, str problem):
    shown = name if len(name) <= MAX_QUOTED_NAME else name[:MAX_QUOTED_NAME] + "..."
    return FormError(f"The parameter {shown!r} {problem}", name)


cdef char* unescape(const char* at, const char* end, char* out) noexcept:
    """Write the decoded bytes, which are never more than the encoded ones, and return their end."""
    while at < end:
        if at[0] == c'%' and end - at > 2 and hex_value(at[1]) >= 0 and hex_value(at[2]) >= 0:
            out[0] = <char>(hex_value(at[1]) * 16 + hex_value(at[2]))
            at += 3
        else:
            out[0] = c' ' if at[0] == c'+' else at[0]
            at += 1
        out += 1
    return out


cdef inline int hex_value(char c) noexcept:
    if c'0' <= c <= c'9':
        return c - c'0'
    c |= 0x20
    return c - c'a' + 10 if c'a' <= c <= c'f' else -1


cdef inline const char* find(const char* at, const char* end, char wanted) noexcept:
    cdef const char* found = <const char*>memchr(at, wanted, end - at)
    return end if found == NULL else found


cdef inline const char* next_bracket(const char* at, const char* end) noexcept:
    while at < end and at[0] != c'[' and at[0] != c']':
        at += 1
    return at


cdef inline str text(const char* start, const char* end):
    return PyUnicode_DecodeUTF8(<char*>start, end - start, NULL)
