"""The countries and regions that an address can name, from the Unicode CLDR."""

from functools import cache

_NO_ADDRESSES = ("CP", "CQ", "DG", "EA", "EU", "EZ", "IC", "QO", "UN", "XA", "XB", "ZZ")  # groups, or parts of others


@cache
def country_names() -> dict[str, str]:
    """In English, by two-letter code."""
    from babel import Locale  # only the api needs it

    named = Locale("en").territories.items()
    return {code: name for code, name in named if code.isalpha() and code not in _NO_ADDRESSES}
