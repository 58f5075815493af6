# cython: language_level=3, cdivision=True
"""RFC 8785 canonical JSON, and the state hash over it."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.conversion cimport PyOS_double_to_string
from cpython.dict cimport PyDict_Next
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Free, PyMem_Malloc, PyMem_Realloc
from cpython.object cimport PyObject
from cpython.ref cimport Py_XDECREF, Py_XINCREF
from libc.math cimport isfinite
from libc.stdint cimport uint32_t
from libc.stdlib cimport atoi, qsort
from libc.string cimport memcpy

import hashlib

cdef extern from "Python.h":
    # Declared over borrowed pointers, so that sorting keys costs no reference counting.
    bint PyUnicode_Check(PyObject* value)
    Py_ssize_t PyUnicode_GET_LENGTH(PyObject* string) nogil
    uint32_t PyUnicode_READ_CHAR(PyObject* string, Py_ssize_t index) nogil
    const char* PyUnicode_AsUTF8AndSize(PyObject* string, Py_ssize_t* size) except NULL

cdef enum:
    MAX_DEPTH = 256  # Levels of containers: beyond any real document, and within a small thread's C stack.
    INLINE_BYTES = 2048  # Output that needs no allocation.
    INLINE_MEMBERS = 16  # Members that need no allocation, and that insertion sorts fastest.
    NUMBER_BYTES = 32  # The longest number takes 25.

cdef long long MAX_SAFE_INTEGER = 9_007_199_254_740_991
cdef const char* HEX = b"0123456789abcdef"
cdef const char* SHORT_ESCAPES = b"uuuuuuuubtnufruuuuuuuuuuuuuuuuuu"  # By control character.
cdef object sha256 = hashlib.sha256


class CanonicalJsonError(ValueError):
    """The value has no canonical JSON form."""


cdef struct Output:
    char* data
    Py_ssize_t size
    Py_ssize_t capacity


cdef struct Member:
    PyObject* key
    PyObject* value


def canonical_json(value):
    """Return the value as RFC 8785 JSON, in UTF-8."""
    return encode(value)


def state_hash(value):
    """Return the 32 bytes of SHA-256 over the value's canonical JSON."""
    return sha256(encode(value)).digest()


cdef bytes encode(object value):
    cdef char[INLINE_BYTES] first
    cdef Output out = Output(&first[0], 0, INLINE_BYTES)
    try:
        write_value(&out, value, 0)
        return PyBytes_FromStringAndSize(out.data, out.size)
    except UnicodeEncodeError:
        raise CanonicalJsonError("A string holds a lone surrogate, which is not Unicode text.") from None
    finally:
        if out.capacity > INLINE_BYTES:
            PyMem_Free(out.data)


cdef int write_value(Output* out, object value, int depth) except -1:
    if isinstance(value, str):
        return write_string(out, <PyObject*>value)
    if value is None:
        return write(out, b"null", 4)
    if value is True:
        return write(out, b"true", 4)
    if value is False:
        return write(out, b"false", 5)
    if isinstance(value, int):
        return write_integer(out, value if type(value) is int else int(value))
    if not isinstance(value, (dict, list, tuple)):
        if isinstance(value, float):
            return write_float(out, float(value))
        raise CanonicalJsonError(
            f"JSON has no form for {type(value).__name__}. Use dict, list, str, int, float, bool or None."
        )
    if depth == MAX_DEPTH:
        raise CanonicalJsonError(f"The value is nested more than {depth} levels deep, or contains itself.")
    if isinstance(value, dict):
        return write_object(out, <dict>value if type(value) is dict else dict(value), depth + 1)
    return write_array(out, tuple(value), depth + 1)


cdef int write_array(Output* out, tuple items, int depth) except -1:
    cdef Py_ssize_t index
    write(out, b"[", 1)
    for index in range(len(items)):
        if index:
            write(out, b",", 1)
        write_value(out, items[index], depth)
    return write(out, b"]", 1)


cdef int write_object(Output* out, dict mapping, int depth) except -1:
    cdef Member[INLINE_MEMBERS] few
    cdef Member* members = few
    cdef Py_ssize_t size = len(mapping), held = 0, position = 0, index
    cdef PyObject* key
    cdef PyObject* value
    if size > INLINE_MEMBERS:
        members = <Member*>PyMem_Malloc(size * sizeof(Member))
        if members == NULL:
            raise MemoryError
    try:
        # Own each member before any Python code can run: a subclass's method might empty the dict.
        while held < size and PyDict_Next(mapping, &position, &key, &value):
            if not PyUnicode_Check(key):
                raise CanonicalJsonError(f"An object's keys must be str, not {type(<object>key).__name__}.")
            Py_XINCREF(key)
            Py_XINCREF(value)
            members[held] = Member(key, value)
            held += 1
        sort_members(members, held)
        write(out, b"{", 1)
        for index in range(held):
            if index:
                write(out, b",", 1)
            write_string(out, members[index].key)
            write(out, b":", 1)
            write_value(out, <object>members[index].value, depth)
        return write(out, b"}", 1)
    finally:
        for index in range(held):
            Py_XDECREF(members[index].key)
            Py_XDECREF(members[index].value)
        if size > INLINE_MEMBERS:
            PyMem_Free(members)


cdef void sort_members(Member* members, Py_ssize_t count) noexcept:
    cdef Py_ssize_t index, place
    cdef Member moving
    if count > INLINE_MEMBERS:
        qsort(members, count, sizeof(Member), compare_members)
        return
    for index in range(1, count):
        moving = members[index]
        place = index
        while place and compare_members(&moving, &members[place - 1]) < 0:
            members[place] = members[place - 1]
            place -= 1
        members[place] = moving


cdef int compare_members(const void* first, const void* second) noexcept nogil:
    cdef PyObject* left = (<const Member*>first).key
    cdef PyObject* right = (<const Member*>second).key
    cdef Py_ssize_t left_size = PyUnicode_GET_LENGTH(left), right_size = PyUnicode_GET_LENGTH(right), index
    cdef uint32_t a, b
    for index in range(min(left_size, right_size)):
        a = PyUnicode_READ_CHAR(left, index)
        b = PyUnicode_READ_CHAR(right, index)
        if a != b:
            return -1 if utf16_rank(a) < utf16_rank(b) else 1
    return (left_size > right_size) - (left_size < right_size)


cdef inline uint32_t utf16_rank(uint32_t code_point) noexcept nogil:
    # In UTF-16 the astral planes begin with a surrogate, which puts them before U+E000 to U+FFFF.
    return code_point + 0x110000 if 0xE000 <= code_point <= 0xFFFF else code_point


cdef int write_string(Output* out, PyObject* string) except -1:
    cdef Py_ssize_t size, index
    cdef const unsigned char* chars = <const unsigned char*>PyUnicode_AsUTF8AndSize(string, &size)
    cdef char* to = reserve(out, size + 2)
    cdef unsigned char c
    to[0] = c'"'
    to += 1
    for index in range(size):
        c = chars[index]
        if c >= 0x20 and c != c'"' and c != c'\\':
            to[0] = c
            to += 1
        else:
            out.size = to - out.data
            write_escape(out, c)
            to = reserve(out, size - index)
    to[0] = c'"'
    out.size = to + 1 - out.data
    return 0


cdef int write_escape(Output* out, unsigned char c) except -1:
    cdef char[6] escape = [c'\\', SHORT_ESCAPES[c] if c < 0x20 else c, c'0', c'0', HEX[c >> 4], HEX[c & 15]]
    return write(out, escape, 6 if escape[1] == c'u' else 2)


cdef int write_integer(Output* out, object value) except -1:
    cdef int overflow
    cdef long long number = PyLong_AsLongLongAndOverflow(value, &overflow)
    if overflow or not -MAX_SAFE_INTEGER <= number <= MAX_SAFE_INTEGER:
        raise CanonicalJsonError(
            "An integer is beyond ±(2**53 - 1), where a double loses digits. Give it as a string."
        )
    if number < 0:
        write(out, b"-", 1)
    return write_digits(out, -number if number < 0 else number)


cdef int write_digits(Output* out, unsigned long long number) except -1:
    cdef char[NUMBER_BYTES] digits
    cdef int start = NUMBER_BYTES
    while number or start == NUMBER_BYTES:
        start -= 1
        digits[start] = c'0' + number % 10
        number //= 10
    return write(out, &digits[start], NUMBER_BYTES - start)


cdef int write_float(Output* out, double number) except -1:
    """ECMAScript's Number::toString: the same digits as Python's repr, laid out differently."""
    cdef char[NUMBER_BYTES] digits
    cdef int count, point
    if not isfinite(number):
        raise CanonicalJsonError("JSON has no form for NaN or infinity.")
    if number == 0:
        return write(out, b"0", 1)
    if number < 0:
        write(out, b"-", 1)
    count = shortest_digits(abs(number), digits, &point)
    if count <= point <= 21:
        write(out, digits, count)
        return write(out, b"000000000000000000000", point - count)
    if -6 < point <= 0:
        write(out, b"0.00000", 2 - point)
        return write(out, digits, count)
    if 0 < point <= 21:
        return write_decimal(out, digits, count, point)
    write_decimal(out, digits, count, 1)
    write(out, b"e+" if point > 0 else b"e-", 2)
    return write_digits(out, abs(point - 1))


cdef int shortest_digits(double number, char* digits, int* point) except -1:
    """Find the significant digits for which number = 0.digits * 10**point, and return their count."""
    cdef char* shown = PyOS_double_to_string(number, c'r', 0, 0, NULL)
    cdef char* at = shown
    cdef int count = 0
    cdef bint fraction = False
    point[0] = 0
    while at[0] and at[0] != c'e':
        if at[0] == c'.':
            fraction = True
        elif count or at[0] != c'0':
            digits[count] = at[0]
            count += 1
            point[0] += not fraction
        else:
            point[0] -= fraction
        at += 1
    if at[0]:
        point[0] += atoi(at + 1)
    PyMem_Free(shown)
    while digits[count - 1] == c'0':
        count -= 1
    return count


cdef int write_decimal(Output* out, const char* digits, int count, int point) except -1:
    write(out, digits, point)
    if count > point:
        write(out, b".", 1)
        write(out, digits + point, count - point)
    return 0


cdef inline int write(Output* out, const char* chars, Py_ssize_t size) except -1:
    memcpy(reserve(out, size), chars, size)
    out.size += size
    return 0


cdef inline char* reserve(Output* out, Py_ssize_t size) except NULL:
    if size > out.capacity - out.size:
        grow(out, 2 * (out.size + size))
    return out.data + out.size


cdef int grow(Output* out, Py_ssize_t capacity) except -1:
    cdef bint on_heap = out.capacity > INLINE_BYTES
    cdef char* data = <char*>PyMem_Realloc(out.data if on_heap else NULL, capacity)
    if data == NULL:
        raise MemoryError
    if not on_heap:
        memcpy(data, out.data, out.size)
    out.data = data
    out.capacity = capacity
    return 0
