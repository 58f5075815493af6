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
    PREFIX_DIGITS = 4  # Enough to tell the schemes apart, except for RuPay.
    BIN_DIGITS = 6
    SHOWN_DIGITS = 4
    MAX_PHONE_DIGITS = 15  # E.164
    MAX_IBAN_GROUPS = 9  # 34 characters, in fours
    MAX_IBAN_CHARS = 34
    MAX_SEPARATOR_CHARS = 3  # As in " - "
    MAX_UTF8_BYTES = 4
    MIN_HEX_ID_CHARS = 24  # MongoDB's ids. Hashes, and UUIDs without their dashes, are longer.
    UUID_CHARS = 36
    LAYOUT_COUNT = 6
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
    # The blocks in which RuPay issues, and then Maestro's, for which Stripe has no brand name.
    ("unknown", [(5080, 5089), (6000, 6099), (8100, 8299)], [16]),
    ("unknown", [(5000, 5099), (5600, 5899), (6300, 6399), (6700, 6799)], [16, 17, 18, 19]),
)

# Ranges of the first six digits. They come before SCHEMES, since one lies inside Discover's. A RuPay card that is
# co-badged with JCB has JCB's number, and so its brand.
cdef tuple RUPAY_BINS = ((508500, 508999), (606985, 607984), (608001, 608500), (652150, 653149), (817200, 820199))

# Digits per group, ended by 0. The longer of two that start alike comes first, so that more is masked.
cdef int[LAYOUT_COUNT][6] LAYOUTS = [
    [4, 4, 4, 4, 3, 0], [4, 4, 4, 4, 0, 0], [4, 4, 4, 3, 0, 0], [4, 4, 4, 2, 0, 0],
    [4, 6, 5, 0, 0, 0], [4, 6, 4, 0, 0, 0],
]

# One text in 97 has an IBAN's check digits by chance, so CC4242… must not pass for one.
cdef frozenset IBAN_COUNTRIES = frozenset(
    b"AD AE AL AT AZ BA BE BG BH BI BR BY CH CR CY CZ DE DJ DK DO EE EG ES FI FK FO FR GB GE GI GL GR GT HN HR HU IE "
    b"IL IQ IS IT JO KW KZ LB LC LI LT LU LV LY MC MD ME MK MN MR MT MU NI NL NO OM PK PL PS PT QA RO RS RU SA SC SD "
    b"SE SI SK SM SO ST SV TL TN TR UA VA VG XK YE".split()
)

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
    bint is_utf8  # Otherwise each byte is a character.


cdef struct Number:
    int count
    Py_ssize_t[MAX_DIGITS] places  # Where each digit is in the text.
    Py_ssize_t end


def card_brand(number):
    """Return the brand of a number, or of its first four or more digits if they are enough to tell."""
    if PyUnicode_GetLength(number) < PREFIX_DIGITS:
        return "unknown"
    prefix = number[:PREFIX_DIGITS]
    if not (prefix.isascii() and prefix.isdigit()):
        return "unknown"
    known = number[:BIN_DIGITS]
    if not (known.isascii() and known.isdigit()):
        known = prefix
    low, high = int(known.ljust(BIN_DIGITS, "0")), int(known.ljust(BIN_DIGITS, "9"))
    for first, last in RUPAY_BINS:
        if first <= high and low <= last:
            return "rupay" if first <= low and high <= last else "unknown"
    return BRAND_BY_PREFIX[int(prefix)]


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


def find_card_numbers(str string not None):
    """Return the start and the end of each number that holds_card_number would find in the string."""
    cdef list spans = []
    search(string, spans)
    return spans


def mask_card_numbers(data):
    """Return bytes of the same length, with * for all but the last four digits of each card number."""
    cdef bytes original = PyBytes_FromObject(data)
    cdef bytes masked = original
    cdef Text text = Text(original, len(original), True)
    cdef Number number
    cdef Py_ssize_t at = -1
    cdef int digit
    while (at := next_prefix(&text, at + 1)) >= 0:
        if read_contiguous(&text, at, &number) or read_grouped(&text, at, &number):
            if masked is original:
                masked = PyBytes_FromStringAndSize(text.chars, text.size)
            for digit in range(number.count - SHOWN_DIGITS):
                (<char*>masked)[number.places[digit]] = c'*'
    return masked


cdef Py_ssize_t next_prefix(Text* text, Py_ssize_t at) noexcept:
    """Where digits next begin with a scheme's prefix, or -1. It looks from the fourth back, and so skips most text."""
    cdef const char* chars = text.chars
    cdef Py_ssize_t last = text.size - MIN_DIGITS
    while at <= last:
        if not is_digit(chars[at + 3]):
            at += 4
        elif not is_digit(chars[at + 2]):
            at += 3
        elif not is_digit(chars[at + 1]):
            at += 2
        elif is_digit(chars[at]) and lengths_of(chars + at) and not follows_digit(text, at):
            return at
        else:
            at += 1
    return -1


cdef inline bint follows_digit(Text* text, Py_ssize_t at) noexcept:
    r"""The end of %22, \x22 or \u0022 is no digit."""
    return is_digit(char_at(text, at - 1)) and not (
        escape_length(text, at - 3) == 3 or escape_length(text, at - 4) == 4 or escape_length(text, at - 6) == 6
    )


cdef inline int escape_length(Text* text, Py_ssize_t at) noexcept:
    r"""Of the %22, \n, \x22 or \u0022 that starts here, or 0."""
    cdef char first = char_at(text, at), second
    if first == c'%':
        return 3 if is_hex(text, at + 1, at + 3) else 0
    if first != c'\\':
        return 0
    second = char_at(text, at + 1)
    if second == c'x' and is_hex(text, at + 2, at + 4):
        return 4
    if second == c'u' and is_hex(text, at + 2, at + 6):
        return 6
    return 2 if is_letter(second) else 0


cdef bint value_holds(object value, int depth) except -1:
    if isinstance(value, str):
        return search(value, None)
    if isinstance(value, int):
        size = abs(value)
        return 10_000_000_000_000 <= size < 10_000_000_000_000_000_000 and search(str(size), None)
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


cdef bint search(object string, list spans) except -1:
    """Without `spans` to add to, it stops at the first number."""
    cdef Text text = Text(NULL, PyUnicode_GetLength(string), False)
    cdef Number number
    cdef Py_ssize_t at = -1
    if text.size < MIN_DIGITS:
        return False
    if PyUnicode_KIND(string) == PyUnicode_1BYTE_KIND:
        text.chars = <const char*>PyUnicode_DATA(string)
    else:
        narrow = str.encode(string, "ascii", "replace")
        text.chars = narrow
    while (at := next_prefix(&text, at + 1)) >= 0:
        if reads_as_card(&text, at, &number):
            if spans is None:
                return True
            spans.append((at, number.end))
    return spans is not None and len(spans) > 0


cdef bint reads_as_card(Text* text, Py_ssize_t at, Number* number) except -1:
    """Whether a card number starts here that is not better read as part of something else."""
    cdef char before = char_at(text, at - 1)
    if read_contiguous(text, at, number):
        return not (
            (before == c'+' and number.count <= MAX_PHONE_DIGITS)
            or (before == c'.' and is_digit(char_at(text, at - 2)))  # A decimal fraction
            or within_hex_id(text, at, number.end)
            or within_account_number(text, at, number.end)
        )
    return read_grouped(text, at, number) and not within_iban(text, at, number.end)


cdef bint within_hex_id(Text* text, Py_ssize_t start, Py_ssize_t end) noexcept:
    while end - start < MIN_HEX_ID_CHARS and is_hex(text, start - 1, start):
        start -= 1
    while end - start < MIN_HEX_ID_CHARS and is_hex(text, end, end + 1):
        end += 1
    return end - start == MIN_HEX_ID_CHARS


cdef bint within_account_number(Text* text, Py_ssize_t start, Py_ssize_t end) except -1:
    """An IBAN with no spaces, or a domestic number behind ISO 13616's name for one."""
    while end - start < MAX_IBAN_CHARS and is_alnum(char_at(text, start - 1)):
        start -= 1
    head = text.chars[start:start + 4]
    return head == b"BBAN" or (head[:2] in IBAN_COUNTRIES and iban_reaches(text, start, start + 4, end))


cdef bint is_uuid(Text* text, Py_ssize_t start) noexcept:
    cdef int place
    for place in range(UUID_CHARS):
        if place in (8, 13, 18, 23):
            if char_at(text, start + place) != c'-':
                return False
        elif not is_hex(text, start + place, start + place + 1):
            return False
    return True


cdef bint within_iban(Text* text, Py_ssize_t start, Py_ssize_t end) noexcept:
    """IBANs are printed in fours too, and some have four groups that would pass for a card."""
    cdef int _
    for _ in range(MAX_IBAN_GROUPS):
        start -= 5
        if start < 0 or text.chars[start + 4] != c' ':
            return False
        if is_letter(text.chars[start]) and is_letter(text.chars[start + 1]) and is_digit(text.chars[start + 2]):
            if iban_reaches(text, start, start + 5, end):
                return True
    return False


cdef bint iban_reaches(Text* text, Py_ssize_t start, Py_ssize_t body, Py_ssize_t end) noexcept:
    """Whether the check digits of an IBAN that starts here hold at some word's end, at or after `end`."""
    cdef int remainder = 0, whole
    cdef Py_ssize_t at, head
    for at in range(body, start + 5 * MAX_IBAN_GROUPS):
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
    if is_alnum(text.chars[at + 4]):
        return False
    for layout in range(LAYOUT_COUNT):
        if read_layout(text, at, LAYOUTS[layout], number) and is_card(text, number):
            return not (is_uuid(text, at - 4) or is_uuid(text, at - 9))  # Its middle is in fours too.
    return False


cdef bint read_layout(Text* text, Py_ssize_t at, const int* groups, Number* number) noexcept:
    cdef char[4] marks = [0, 0, 0, 0]
    cdef int group = 1
    number.count = 0
    number.end = at
    if not read_digits(text, number, groups[0]):
        return False
    while groups[group]:
        # Escapes come second, since the %00 in 4000%0027%6000%3184 is none.
        marks[group - 1] = (
            read_separator(text, number, groups[group], False) or read_separator(text, number, groups[group], True)
        )
        if not marks[group - 1]:
            return False
        read_digits(text, number, groups[group])
        group += 1
    # "5555-0100 5555-0199" is two phone numbers, and "4000.1234, 5000.5678" two decimals.
    return marks[0] == c' ' or marks[0] != marks[2] or marks[0] == marks[1]


cdef char read_separator(Text* text, Number* number, int digits, bint unescape) noexcept:
    """Move past a separator if a group of exactly `digits` follows it, and return its mark, or else 0.

    A separator is a few characters that are no ASCII letter or digit. Its mark is the first that is not a space.
    """
    cdef Py_ssize_t at = number.end, after
    cdef char c, mark = c' '
    cdef int _, length
    for _ in range(MAX_SEPARATOR_CHARS):
        c = char_at(text, at)
        if at >= text.size or is_alnum(c):
            break
        length = escape_length(text, at) if unescape else 0
        # \n or \t, or an escaped space
        if length == 2 or (length and text.chars[at + length - 2] == c'2' and text.chars[at + length - 1] == c'0'):
            c = c' '
        elif <unsigned char>c > 127:
            c = c'?'
            length = 1
            while text.is_utf8 and length < MAX_UTF8_BYTES and char_at(text, at + length) & 0xC0 == 0x80:
                length += 1
        if mark == c' ' and c > c' ' and c != c'+':
            mark = c
        at += length or 1
    after = at
    while after - at <= digits and is_digit(char_at(text, after)):
        after += 1
    if at == number.end or after - at != digits:
        return 0
    number.end = at
    return mark


cdef inline bint read_digits(Text* text, Number* number, int wanted) noexcept:
    """Add up to `wanted` digits to the number, and say whether there were that many."""
    while wanted and is_digit(char_at(text, number.end)):
        number.places[number.count] = number.end
        number.count += 1
        number.end += 1
        wanted -= 1
    return wanted == 0


cdef bint is_card(Text* text, Number* number) noexcept:
    return lengths_of(text.chars + number.places[0]) >> number.count & 1 and has_check_digit(text, number)


cdef inline uint32_t lengths_of(const char* prefix) noexcept:
    cdef int value = 0, index
    for index in range(PREFIX_DIGITS):
        value = value * 10 + prefix[index] - c'0'
    return LENGTHS_BY_PREFIX[value]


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
