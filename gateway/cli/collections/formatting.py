"""How these commands read an account's id, and print the model's records."""

from typing import Annotated

import typer
from msgspec import Raw

from gateway.cli.shell import UNUSABLE, fail, report
from gateway.collections.segmentation import history
from gateway.collections.segmentation.model import encode_record
from gateway.collections.segmentation.model.schema import ACCOUNT_ID
from gateway.storage.database import Database

LISTED_ITEMS = 100

Account = Annotated[str, typer.Argument(metavar="ACCOUNT", help="Its id at the lender.")]
OneAccount = Annotated[str | None, typer.Argument(metavar="[ACCOUNT]", help="Only this account.")]


def account_id(given: str) -> str:
    if not ACCOUNT_ID.match(typed := given.strip().upper()):
        fail("An account's id is ten letters or digits.", UNUSABLE)
    return typed


def report_record(value: object, as_json: bool, lines: list[str]) -> None:
    report(Raw(encode_record(value)), as_json, "\n".join(lines))


async def known_account(database: Database, account: str | None) -> str | None:
    """A mistyped id must not pass as an account with nothing wrong."""
    if account is not None:
        await history.record_of(database, account := account_id(account))
    return account
