# cython: language_level=3, cdivision=True
"""Finds card numbers in text: a printed layout, a real scheme's prefix and length, and a Luhn check digit.

A false alarm from holds_card_number refuses a payment, while a miss by mask_card_numbers leaks a card.
So they share the test of a number, and differ in what they let stand beside it.
"""

from cpython.bytes cimport PyBytes_FromObject, PyBytes_FromStringAndSize
from cpython.unicode cimport PyUnicode_1BYTE_KIND, PyUnicode_DATA, PyUnicode_GetLength, PyUnicode_KIND
from libc.stdint cimport uint32_t

cdef enum:
    MIN_DIGITS = 14
    MAX_DIGITS = 19
    PREFIX_DIGITS = 4  # Enough to tell the schemes apart.
    SHOWN_DIGITS = 4
    MAX_PHONE_DIGITS = 15  # E.164
    MAX_IBAN_GROUPS = 9  # 34 characters, in fours
    MAX_DEPTH = 128  # Levels of containers: far beyond any request, and well within the C stack.

# Brand, ranges of the first four digits, lengths. Where ranges overlap, the earlier row names the brand.
cdef tuple SCHEMES = (
    ("visa", [(4000, 4999)], [16, 19]),
    ("mastercard", [(2221, 2720), (5100, 5599)], [16]),
    ("amex", [(3400, 3499), (3700, 3799)], [15]),
    ("discover", [(6011, 6011), (6440, 6599)], [16, 17, 18, 19]),
    ("diners", [(3000, 3059), (3095, 3095), (3600, 3699), (3800, 3999)], [14, 16]),
    ("jcb", [(3528, 3589)], [16, 17, 18, 19]),
    ("unionpay", [(6200, 6299), (8100, 8171)], [16, 17, 18, 19]),
    # Stripe has no brand name for RuPay or Maestro.
    ("unknown", [(5080, 5089), (6000, 6099), (8100, 8299)], [16]),
    ("unknown", [(5000, 5099), (5600, 5899), (6300, 6399), (6700, 6799)], [16, 17, 18, 19]),
)

# Digits per group, ended by 0. The longer of two that start alike comes first, so that more is masked.
cdef int[4][6] LAYOUTS = [[4, 4, 4, 4, 3, 0], [4, 4, 4, 4, 0, 0], [4, 6, 5, 0, 0, 0], [4, 6, 4, 0, 0, 0]]

cdef uint32_t[10000] LENGTHS_BY_PREFIX  # Bit n is set where a scheme issues numbers of n digits.
cdef list BRAND_BY_PREFIX = ["unknown"] * 10000


cdef index_schemes():
    cdef int prefix
    cdef uint32_t bits
    for brand, ranges, lengths in reversed(SCHEMES):
        bits = sum([1 << length for length in lengths])
        for first, last in ranges:
            for prefix in range(first, last + 1):
                LENGTHS_BY_PREFIX[prefix] |= bits
                BRAND_BY_PREFIX[prefix] = brand


index_schemes()


cdef struct Text:
    const char* chars
    Py_ssize_t size
    bint escaped  # Whether it may be form-encoded, so that + and %20 are spaces.


cdef struct Number:
    int count
    Py_ssize_t[MAX_DIGITS] places  # Where each digit is in the text.
    Py_ssize_t end


def card_brand(number):
    """Return Stripe's name for the brand of a number, or of its first four or more digits."""
    if PyUnicode_GetLength(number) < PREFIX_DIGITS:
        return "unknown"
    prefix = number[:PREFIX_DIGITS]
    return BRAND_BY_PREFIX[int(prefix)] if prefix.isascii() and prefix.isdigit() else "unknown"


def passes_luhn(str number not None):
    """Say whether the text is 1 to 19 ASCII digits, of which the last is the Luhn check digit of the others."""
    cdef bytes narrow = number.encode("ascii", "replace")
    cdef Text text = Text(narrow, len(narrow), False)
    cdef Number digits
    digits.count = digits.end = 0
    read_digits(&text, &digits, MAX_DIGITS)
    return 0 < digits.count == text.size and has_check_digit(&text, &digits)


def count_digits(str text not None):
    """Return how many ASCII digits the text has, wherever they stand."""
    cdef Py_ssize_t count = 0
    cdef Py_UCS4 character
    for character in text:
        count += "0" <= character <= "9"
    return count


def holds_card_number(value):
    """Say whether any string, integer or key within the value very likely holds a card number."""
    return value_holds(value, 0)


def mask_card_numbers(data):
    """Return bytes of the same length, with * for all but the last four digits of each card number."""
    cdef bytes original = PyBytes_FromObject(data)
    cdef bytes masked = original
    cdef Text text = Text(original, len(original), True)
    cdef Number number
    cdef Py_ssize_t at
    cdef int digit
    for at in range(text.size - MIN_DIGITS + 1):
        if is_digit(text.chars[at]) and must_mask(&text, at, &number):
            if masked is original:
                masked = PyBytes_FromStringAndSize(text.chars, text.size)
            for digit in range(number.count - SHOWN_DIGITS):
                (<char*>masked)[number.places[digit]] = c'*'
    return masked


cdef bint must_mask(Text* text, Py_ssize_t at, Number* number) noexcept:
    cdef char before = 0 if follows_escape(text, at) else char_at(text, at - 1)
    if is_digit(before):
        return False
    if read_contiguous(text, at, number):
        return True
    # Groups that touch a letter are left alone, since the middle of a UUID looks like that.
    return not is_letter(before) and read_grouped(text, at, number)


cdef inline bint follows_escape(Text* text, Py_ssize_t at) noexcept:
    r"""The end of %22, \n, \x22 or \u0022 is no real neighbour of what follows."""
    return (
        (char_at(text, at - 3) == c'%' and is_hex(text, at - 2, at))
        or (char_at(text, at - 2) == c'\\' and is_letter(text.chars[at - 1]))
        or (char_at(text, at - 4) == c'\\' and text.chars[at - 3] == c'x' and is_hex(text, at - 2, at))
        or (char_at(text, at - 6) == c'\\' and text.chars[at - 5] == c'u' and is_hex(text, at - 4, at))
    )


cdef bint value_holds(object value, int depth) except -1:
    if isinstance(value, str):
        return string_holds(value)
    if isinstance(value, int):
        size = abs(value)
        return 10_000_000_000_000 <= size < 10_000_000_000_000_000_000 and string_holds(str(size))
    if not isinstance(value, (dict, list, tuple)):
        return False
    if depth == MAX_DEPTH:
        return True  # What cannot be searched must not pass as clean.
    if isinstance(value, dict):
        for key, item in value.items():
            if value_holds(key, depth + 1) or value_holds(item, depth + 1):
                return True
    else:
        for item in value:
            if value_holds(item, depth + 1):
                return True
    return False


cdef bint string_holds(object string) except -1:
    cdef Text text = Text(NULL, PyUnicode_GetLength(string), False)
    cdef Py_ssize_t at
    if text.size < MIN_DIGITS:
        return False
    if PyUnicode_KIND(string) == PyUnicode_1BYTE_KIND:
        text.chars = <const char*>PyUnicode_DATA(string)
    else:
        narrow = str.encode(string, "ascii", "replace")
        text.chars = narrow
    for at in range(text.size - MIN_DIGITS + 1):
        if is_digit(text.chars[at]) and not is_alnum(char_at(&text, at - 1)) and stands_alone(&text, at):
            return True
    return False


cdef bint stands_alone(Text* text, Py_ssize_t at) noexcept:
    """Whether a card number starts here that is not better read as part of something else."""
    cdef Number number
    cdef char before = char_at(text, at - 1)
    if read_contiguous(text, at, &number):
        return not (
            is_letter(char_at(text, number.end))
            or (before == c'+' and number.count <= MAX_PHONE_DIGITS)
            or (before == c'.' and is_digit(char_at(text, at - 2)))  # A decimal fraction
        )
    return read_grouped(text, at, &number) and not within_iban(text, at, number.end)


cdef bint within_iban(Text* text, Py_ssize_t start, Py_ssize_t end) noexcept:
    """IBANs are printed in fours too, and some have four groups that would pass for a card."""
    cdef int _
    for _ in range(MAX_IBAN_GROUPS):
        start -= 5
        if start < 0 or text.chars[start + 4] != c' ':
            return False
        if is_letter(text.chars[start]) and is_letter(text.chars[start + 1]) and is_digit(text.chars[start + 2]):
            if iban_reaches(text, start, end):
                return True
    return False


cdef bint iban_reaches(Text* text, Py_ssize_t start, Py_ssize_t end) noexcept:
    """Whether the check digits of an IBAN that starts here hold at some word's end, at or after `end`."""
    cdef int remainder = 0, whole
    cdef Py_ssize_t at, head
    for at in range(start + 5, start + 5 * MAX_IBAN_GROUPS):
        if is_alnum(char_at(text, at)):
            remainder = append_mod97(remainder, text.chars[at])
            continue
        whole = remainder
        for head in range(start, start + 4):
            whole = append_mod97(whole, text.chars[head])
        if at >= end and whole == 1:
            return True
        if char_at(text, at) != c' ':
            break
    return False


cdef inline int append_mod97(int remainder, char c) noexcept:
    return (remainder * 10 + c - c'0' if is_digit(c) else remainder * 100 + (c | 0x20) - c'a' + 10) % 97


cdef bint read_contiguous(Text* text, Py_ssize_t at, Number* number) noexcept:
    number.count = 0
    number.end = at
    read_digits(text, number, MAX_DIGITS)
    return not is_digit(char_at(text, number.end)) and is_card(text, number)


cdef bint read_grouped(Text* text, Py_ssize_t at, Number* number) noexcept:
    cdef int layout
    if separator_at(text, at + 4) == 0:
        return False
    for layout in range(4):
        if read_layout(text, at, LAYOUTS[layout], number) and is_card(text, number):
            return True
    return False


cdef bint read_layout(Text* text, Py_ssize_t at, const int* groups, Number* number) noexcept:
    # One kind of separator throughout: "5555-0100 5555-0199" is two phone numbers.
    cdef char separator = separator_at(text, at + groups[0])
    number.count = 0
    number.end = at
    while read_digits(text, number, groups[0]):
        groups += 1
        if groups[0] == 0:
            return not is_alnum(char_at(text, number.end))
        if separator_at(text, number.end) != separator:
            break
        number.end += 3 if text.chars[number.end] == c'%' else 1
    return False


cdef inline bint read_digits(Text* text, Number* number, int wanted) noexcept:
    """Add up to `wanted` digits to the number, and say whether there were that many."""
    while wanted and is_digit(char_at(text, number.end)):
        number.places[number.count] = number.end
        number.count += 1
        number.end += 1
        wanted -= 1
    return wanted == 0


cdef inline char separator_at(Text* text, Py_ssize_t at) noexcept:
    cdef char c = char_at(text, at)
    if c == c' ' or c == c'-':
        return c
    if text.escaped and (
        c == c'+' or (c == c'%' and char_at(text, at + 1) == c'2' and char_at(text, at + 2) == c'0')
    ):
        return c' '
    return 0


cdef bint is_card(Text* text, Number* number) noexcept:
    cdef int prefix = 0, index
    if number.count < MIN_DIGITS:
        return False
    for index in range(PREFIX_DIGITS):
        prefix = prefix * 10 + text.chars[number.places[index]] - c'0'
    return LENGTHS_BY_PREFIX[prefix] >> number.count & 1 and has_check_digit(text, number)


cdef bint has_check_digit(Text* text, Number* number) noexcept:
    cdef int total = 0, index, digit
    for index in range(number.count):
        digit = text.chars[number.places[index]] - c'0'
        if (number.count - index) % 2 == 0:
            digit = digit * 2 - 9 if digit > 4 else digit * 2
        total += digit
    return total % 10 == 0


cdef inline char char_at(Text* text, Py_ssize_t at) noexcept:
    return text.chars[at] if 0 <= at < text.size else 0


cdef inline bint is_hex(Text* text, Py_ssize_t start, Py_ssize_t end) noexcept:
    while start < end and (is_digit(text.chars[start]) or c'a' <= (text.chars[start] | 0x20) <= c'f'):
        start += 1
    return start == end


cdef inline bint is_digit(char c) noexcept:
    return c'0' <= c <= c'9'


cdef inline bint is_letter(char c) noexcept:
    return c'a' <= (c | 0x20) <= c'z'


cdef inline bint is_alnum(char c) noexcept:
    return is_digit(c) or is_letter(c)
