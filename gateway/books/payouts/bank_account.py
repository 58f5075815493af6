"""Parses and validates a bank account: an IBAN, or a domestic number with its bank's BIC or clearing code."""

import hashlib
import re

from msgspec import Struct
from stdnum import bic as bics
from stdnum import iban as ibans
from stdnum.exceptions import ValidationError
from stdnum.us import rtn

from hotpath import holds_card_number

MAX_HOLDER_CHARS = 140  # pain.001's limit

_DOMESTIC = "BBAN"  # prefixes a stored number, so that the scan for card numbers does not mistake it for one
_SPACING = re.compile(r"[\s.-]")
_NUMBER = re.compile(r"[A-Z0-9]{4,34}")
# ISO 20022's codes for clearing systems, with the form of a member's id where we know it.
_CLEARING = {"USABA": r"\d{9}", "INFSC": r"[A-Z]{4}0[A-Z0-9]{6}", "GBDSC": r"\d{6}", "AUBSB": r"\d{6}"}


class BankAccount(Struct, frozen=True, gc=False, omit_defaults=True, forbid_unknown_fields=True):
    holder: str
    account: str
    bic: str = ""
    clearing: str = ""  # SYSTEM:MEMBER

    @property
    def is_iban(self) -> bool:
        return not self.account.startswith(_DOMESTIC)

    @property
    def number(self) -> str:
        return self.account.removeprefix(_DOMESTIC)


def parse_account(
    holder: str, *, iban: str = "", number: str = "", bic: str = "", clearing: str = "", not_a_card: bool = False
) -> BankAccount:
    """Raises ValueError, with a message that never quotes the number."""
    holder = " ".join(holder.split())
    if not any(map(str.isalpha, holder)) or not holder.isprintable() or len(holder) > MAX_HOLDER_CHARS:
        raise ValueError(f"The holder is the name on the account, in up to {MAX_HOLDER_CHARS} printable characters.")
    if holds_card_number(holder):
        raise ValueError("The holder's name holds what looks like a card number.")
    if bool(iban) == bool(number):
        raise ValueError("Give either an IBAN, or an account number with its bank's BIC or clearing code.")
    if number and not (bic or clearing):
        raise ValueError("An account number needs its bank: a BIC, or a clearing code such as USABA:021000021.")
    account = _parse_iban(iban) if iban else _DOMESTIC + _parse_number(number, not_a_card)
    return BankAccount(holder, account, bic and _parse_bic(bic), clearing and _parse_clearing(clearing))


def platform_account(holder: str, number: str, bic: str | None) -> BankAccount:
    """One of our own accounts, as [bank] in the settings gives it."""
    if ibans.is_valid(number, check_country=False):
        return BankAccount(holder, ibans.compact(number), bic or "")
    return BankAccount(holder, _DOMESTIC + number, bic or "")


def sandbox_account(merchant_id: str, name: str) -> BankAccount:
    """A sandbox merchant's first account, at a bank that does not exist."""
    digits = f"{int.from_bytes(hashlib.sha256(merchant_id.encode()).digest()[:8]) % 10**14:014}"
    check = 98 - int(f"29182121{digits}161100") % 97  # TILL and GB00 as digits. The library takes ten times as long
    return BankAccount(name[:MAX_HOLDER_CHARS], f"GB{check:02}TILL{digits}")


def _parse_iban(given: str) -> str:
    try:
        return str(ibans.validate(_SPACING.sub("", given).upper().removeprefix("IBAN").lstrip(":")))
    except ValidationError as error:
        raise ValueError(f"That is not an IBAN. {error} Check it against a bank statement.") from None


def _parse_number(given: str, not_a_card: bool) -> str:
    if not _NUMBER.fullmatch(number := _SPACING.sub("", given).upper()):
        raise ValueError("An account number is 4 to 34 letters and digits.")
    if ibans.is_valid(number):
        raise ValueError("That account number is an IBAN, so give it as one.")
    if holds_card_number(number) and not not_a_card:
        raise ValueError("That looks like a card number. If it is a bank account's, add --not-a-card.")
    return number


def _parse_bic(given: str) -> str:
    # The second test is pain.001.001.03's, which is stricter.
    if not bics.is_valid(bic := _SPACING.sub("", given).upper()) or not re.match(r"[A-Z]{6}[A-Z2-9][^O]", bic):
        raise ValueError("That is not a BIC, which has 8 or 11 characters, as in DEUTDEFF.")
    return bic


def _parse_clearing(given: str) -> str:
    system, _, member = _SPACING.sub("", given).upper().partition(":")
    form = _CLEARING.get(system, r"[A-Z0-9]{1,35}")
    if not re.fullmatch(r"[A-Z]{5}", system) or not re.fullmatch(form, member, re.ASCII):
        raise ValueError("A clearing code is like USABA:021000021, INFSC:HDFC0000001 or GBDSC:601613.")
    if system == "USABA" and not rtn.is_valid(member):
        raise ValueError("That routing number's check digit is wrong.")
    return f"{system}:{member}"
