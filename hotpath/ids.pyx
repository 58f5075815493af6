# cython: language_level=3, cdivision=True
"""Object ids: a prefix, then time, shard and entropy in fixed-width base 62, so byte order is time order."""

from cpython.number cimport PyNumber_Index
from cpython.unicode cimport PyUnicode_Concat, PyUnicode_DecodeASCII, PyUnicode_GetLength, PyUnicode_ReadChar
from libc.stdint cimport UINT64_MAX, uint64_t

cdef enum:
    BASE = 62
    MICROS_DIGITS = 9  # Microseconds since 1970 fit until the year 2398.
    SHARD_DIGITS = 2
    ENTROPY_DIGITS = 11  # The fewest that hold 64 bits.
    DIGITS = MICROS_DIGITS + SHARD_DIGITS + ENTROPY_DIGITS

cdef const char* ALPHABET = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
cdef uint64_t MAX_MICROS = int(BASE) ** int(MICROS_DIGITS) - 1
cdef uint64_t MAX_SHARD = int(BASE) ** int(SHARD_DIGITS) - 1


def pack_id(prefix, micros, shard, entropy):
    """Return the prefix, which brings its own underscore, followed by 22 digits."""
    cdef char[DIGITS] digits
    write_digits(digits, MICROS_DIGITS, bounded("micros", micros, MAX_MICROS))
    write_digits(&digits[MICROS_DIGITS], SHARD_DIGITS, bounded("shard", shard, MAX_SHARD))
    write_digits(&digits[DIGITS - ENTROPY_DIGITS], ENTROPY_DIGITS, bounded("entropy", entropy, UINT64_MAX))
    return PyUnicode_Concat(prefix, PyUnicode_DecodeASCII(digits, DIGITS, NULL))


def unpack_id(text):
    """Return (micros, shard), or None if pack_id could not have made the text."""
    cdef Py_ssize_t at = PyUnicode_GetLength(text) - DIGITS
    cdef uint64_t micros = 0, shard = 0, entropy = 0
    if (
        at > 0
        and PyUnicode_ReadChar(text, at - 1) == "_"
        and read_digits(text, at, MICROS_DIGITS, &micros)
        and read_digits(text, at + MICROS_DIGITS, SHARD_DIGITS, &shard)
        and read_digits(text, at + MICROS_DIGITS + SHARD_DIGITS, ENTROPY_DIGITS, &entropy)
    ):
        return micros, shard
    return None


cdef uint64_t bounded(str name, object value, uint64_t most) except? 0:
    cdef uint64_t number
    try:
        number = PyNumber_Index(value)
        if number <= most:
            return number
    except OverflowError:
        pass
    raise ValueError(f"An id's {name} must be from 0 to {most}.")


cdef inline void write_digits(char* out, int width, uint64_t number) noexcept:
    while width:
        width -= 1
        out[width] = ALPHABET[number % <uint64_t>BASE]
        number //= <uint64_t>BASE


cdef bint read_digits(object text, Py_ssize_t start, int width, uint64_t* number) except -1:
    cdef Py_ssize_t at
    cdef uint64_t digit
    for at in range(start, start + width):
        digit = <uint64_t>PyUnicode_ReadChar(text, at)
        if c'0' <= digit <= c'9':
            digit -= c'0'
        elif c'A' <= digit <= c'Z':
            digit -= c'A' - 10
        elif c'a' <= digit <= c'z':
            digit -= c'a' - 36
        else:
            return False
        if number[0] > (UINT64_MAX - digit) // <uint64_t>BASE:
            return False
        number[0] = number[0] * <uint64_t>BASE + digit
    return True
