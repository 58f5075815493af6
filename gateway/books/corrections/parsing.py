"""Parses the currencies, amounts and accounts that an operator types for a correction."""

import re

from gateway.core.errors import UsageError
from gateway.core.money import EXPONENTS
from gateway.events.approvals import CorrectionLine

_DECIMAL = re.compile(r"([0-9]{1,18})(?:\.([0-9]{1,18}))?")


def parse_currency(given: str) -> str:
    if (currency := given.strip().lower()) not in EXPONENTS:
        raise UsageError(f"{given!r} is not a currency. Give its ISO 4217 code, as usd.")
    return currency


def parse_amount(given: str, currency: str) -> int:
    if not (parts := _DECIMAL.fullmatch(given.strip())):
        raise UsageError(f"{given!r} is not an amount. Write it as 1250.50, with no sign, symbol or comma.")
    exponent, decimals = EXPONENTS[currency], parts[2] or ""
    if len(decimals) > exponent:  # even zeros, since to some 1.000 is a thousand
        raise UsageError(f"{currency.upper()} has {exponent} decimal places, and {given.strip()} has more.")
    return int(parts[1] + decimals.ljust(exponent, "0"))


def parse_account(given: str) -> tuple[str, str]:
    account, _, holder = given.partition(":")
    return account.strip().lower(), holder.strip()


def parse_lines(debits: list[str] | None, credited: list[str] | None, currency: str) -> tuple[CorrectionLine, ...]:
    lines = []
    for sign, texts in ((1, debits), (-1, credited)):
        for text in texts or ():
            name, equals, amount = text.partition("=")
            if not equals:
                raise UsageError(f"{text!r} has no amount. Write ACCOUNT=AMOUNT, as fee_revenue=12.50.")
            lines.append(CorrectionLine(*parse_account(name), sign * parse_amount(amount, currency)))
    return tuple(lines)
