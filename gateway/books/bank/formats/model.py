"""Statements and status reports in a form that is the same for every format. Money in is positive, in minor units."""

import hashlib
import re
from datetime import UTC, date, datetime, time, timedelta

import msgspec
from msgspec import Struct

from gateway.core.logs import scrub
from gateway.core.money import EXPONENTS, format_money

MAX_FILE_BYTES = 256 * 2**20  # a day with a quarter of a million payouts, each with its details
MAX_TEXT_CHARS = 1_000  # of a line's description. The formats allow about 500, and the file itself is archived whole
MAX_AMOUNT_DIGITS = 15  # before the point, so that any amount fits 64 bits in minor units
MAX_MINOR = 2**62

_AMOUNT = re.compile(rf"\+?0*([0-9]{{0,{MAX_AMOUNT_DIGITS}}})(?:\.([0-9]*))?")
_LAST_SECOND = time(23, 59, 59)


class UnreadableBankFile(Exception):
    """Names the line and the cause. Nothing of such a file is imported."""


class BookedLine(Struct, frozen=True, omit_defaults=True, gc=False):
    amount: int
    end_to_end: str = ""
    group: str = ""  # the id of an instruction file, where the bank books that whole file as this one line
    text: str = ""
    party: str = ""
    code: str = ""  # the transaction code: ISO 20022's as PMNT/RCDT/DMCT, SWIFT's as NCHG, or the bank's own
    reverses: bool = False  # a return, or the reversal of an earlier line
    return_code: str = ""


class StatementEntry(Struct, frozen=True, gc=False):
    """One booking on the account. A batched entry has a line for each payment in it."""

    day: date
    amount: int
    reference: str  # the bank's own, if it gives one
    lines: tuple[BookedLine, ...]  # which sum to the amount


class Statement(Struct, frozen=True, kw_only=True):
    format: str
    account: str
    currency: str
    name: str
    sequence: int | None
    opening: int
    closing: int
    until_ms: int
    through: date  # the last day that it covers whole
    entries: tuple[StatementEntry, ...]
    pending: int = 0  # entries that are not booked yet, and so are left out

    @property
    def fingerprint(self) -> bytes:
        """The same however the file was laid out or encoded."""
        entries = sorted((each.day, each.amount, each.reference) for each in self.entries)
        facts = (self.account, self.currency, self.name, self.sequence, self.opening, self.closing, self.until_ms)
        return hashlib.sha256(msgspec.json.encode((facts, entries))).digest()


class Rejection(Struct, frozen=True):
    """Of one payment if it has an end-to-end id, and otherwise of every payment in the instruction file."""

    message: str
    end_to_end: str
    code: str
    reason: str


class StatusReport(Struct, frozen=True):
    message: str  # the id of the instruction file that it answers
    rejections: tuple[Rejection, ...]


def parse_amount(text: str, currency: str, where: str) -> int:
    if currency not in EXPONENTS:
        raise UnreadableBankFile(f"{where}: {clean_text(currency.upper())!r} is not a currency.")
    parts = _AMOUNT.fullmatch(text)
    if parts is None or not text.strip("+."):
        raise UnreadableBankFile(f"{where}: {clean_text(text)[:40]!r} is not an amount, which is written as 1234.56.")
    exponent, fraction = EXPONENTS[currency], (parts[2] or "").rstrip("0")
    if len(fraction) > exponent:
        raise UnreadableBankFile(
            f"{where}: {text[:40]} has more decimals than {currency.upper()}, which has {exponent}."
        )
    if (amount := int(f"0{parts[1]}{fraction:0<{exponent}}")) > MAX_MINOR:
        raise UnreadableBankFile(f"{where}: {text[:40]} is larger than any account can hold.")
    return amount


def balance_cutoff(moment: date | datetime) -> tuple[int, date]:
    """The time of a balance, and the last day that it covers in full, by the bank's own calendar."""
    if not isinstance(moment, datetime):
        moment = datetime.combine(moment, _LAST_SECOND)
    through = moment.date() if moment.time() >= _LAST_SECOND else moment.date() - timedelta(1)
    since_epoch = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.fromtimestamp(0, UTC)
    return since_epoch // timedelta(milliseconds=1), through


def require_balanced(statement: Statement, where: str) -> Statement:
    moved = sum(each.amount for each in statement.entries)
    if statement.opening + moved != statement.closing:
        opening, entries, closing = (
            format_money(each, statement.currency) for each in (statement.opening, moved, statement.closing)
        )
        raise UnreadableBankFile(
            f"{where}: it opens at {opening} and its entries come to {entries}, but it closes at {closing}. "
            "Get the file again from the bank."
        )
    return statement


def normalize_account(text: str) -> str:
    return "".join(each for each in text.upper() if each.isascii() and each.isalnum())


def clean_text(text: str) -> str:
    """One line that is safe to store and to show. A bank's description can hold a card number."""
    words = " ".join(text.split())
    if not words.isprintable():
        words = "".join(each for each in words if each.isprintable())
    return words and scrub(words)[:MAX_TEXT_CHARS]
