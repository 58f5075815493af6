"""The made-up accounts that a sandbox has at the simulated bank."""

from pathlib import Path
from typing import Any

from stdnum.iso7064 import mod_97_10

from gateway.core.money import EXPONENTS

BIC = "SANDGB20"  # a location code that ends in 0 marks a BIC for tests


def made_up_iban(number: int) -> str:
    domestic = f"SAND{number:014}"
    return f"GB{mod_97_10.calc_check_digits(domestic + 'GB')}{domestic}"


def bank_settings(directory: Path) -> dict[str, Any]:
    """The [bank] section for a sandbox that keeps its records in `directory`."""
    return {
        "name": "Tillgate Sandbox",
        "bic": BIC,
        "operating_account": made_up_iban(20_000_000),
        "outbox": {"type": "folder", "path": str(directory / "bank/outbox")},
        "inbox": {"type": "folder", "path": str(directory / "bank/inbox")},
        "client_accounts": {currency: made_up_iban(10_000_000 + int(currency, 36)) for currency in sorted(EXPONENTS)},
    }


# Payees' accounts with which something goes wrong, each with ISO 20022's code and the bank's words.
REJECTING = {made_up_iban(1): ("AC04", "The account is closed")}
RETURNING = {made_up_iban(2): ("AC01", "The receiving bank has no such account")}
