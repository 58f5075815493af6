# cython: language_level=3
"""An account's place in a collections queue: most money first, then most months, then id by byte value."""

cimport cython
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport Py_EQ, Py_GE, Py_GT, Py_LE, Py_LT
from cpython.unicode cimport PyUnicode_Compare, PyUnicode_FromObject


@cython.final
@cython.no_gc  # It refers only to a plain str, so it can be in no cycle.
cdef class PriorityKey:
    """Orders as (-pursuable_minor, -months_in_arrears, account_id): the smallest key is chased first."""

    cdef readonly long long pursuable_minor
    cdef readonly long long months_in_arrears
    cdef readonly str account_id

    def __cinit__(self, pursuable_minor, months_in_arrears, account_id):
        self.pursuable_minor = whole_number("pursuable_minor", pursuable_minor)
        self.months_in_arrears = whole_number("months_in_arrears", months_in_arrears)
        if not isinstance(account_id, str):
            raise TypeError(f"account_id must be a str, not {type(account_id).__name__}.")
        self.account_id = PyUnicode_FromObject(account_id)

    def __richcmp__(self, other, int operator):
        if type(other) is not PriorityKey:
            return NotImplemented
        cdef int order = compare(self, <PriorityKey>other)
        if operator == Py_LT:
            return order < 0
        if operator == Py_LE:
            return order <= 0
        if operator == Py_GT:
            return order > 0
        if operator == Py_GE:
            return order >= 0
        return (order == 0) == (operator == Py_EQ)

    def __hash__(self):
        return hash((self.pursuable_minor, self.months_in_arrears, self.account_id))

    def __reduce__(self):
        return PriorityKey, (self.pursuable_minor, self.months_in_arrears, self.account_id)

    def __repr__(self):
        return (
            f"PriorityKey(pursuable_minor={self.pursuable_minor}, "
            f"months_in_arrears={self.months_in_arrears}, account_id={self.account_id!r})"
        )


cdef inline int compare(PriorityKey left, PriorityKey right) except -2:
    if left.pursuable_minor != right.pursuable_minor:
        return -1 if left.pursuable_minor > right.pursuable_minor else 1
    if left.months_in_arrears != right.months_in_arrears:
        return -1 if left.months_in_arrears > right.months_in_arrears else 1
    # Code point order is the byte order of UTF-8.
    return PyUnicode_Compare(left.account_id, right.account_id)


cdef long long whole_number(str name, object value) except? -1:
    cdef int overflow
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{name} must be an int, not {type(value).__name__}.")
    cdef long long number = PyLong_AsLongLongAndOverflow(value, &overflow)
    if overflow:
        raise ValueError(f"{name} must fit in a signed 64-bit integer.")
    return number
