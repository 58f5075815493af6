"""The numbers that the card schemes issue, written apart from hotpath's table of them."""

import re

from stdnum import luhn

ISSUED = re.compile(
    r"""4\d{15} | 4\d{18} | 3[47]\d{13}
    | (?=5[1-5]|222[1-9]|22[3-9]|2[3-6]|27[01]|2720|60|8[12]) \d{16}
    | (?=30[0-5]|3095|3[689]) (\d{14}|\d{16})
    | (?=6011|64[4-9]|6[2357]|352[89]|35[3-8]|81[0-6]|817[01]|5[0678]) \d{16,19}""",
    re.VERBOSE,
)


def lookalike(draw):
    """A random id that passes for a card number."""
    prefix, length = draw.choice([("4", 16), ("4", 19), ("53", 16), ("37", 15), ("36", 14), ("62", 16)])
    body = (prefix + f"{draw.randrange(10**18):018}")[: length - 1]
    return body + luhn.calc_check_digit(body)
