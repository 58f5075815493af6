"""`tillgate collections` commands for updates that could not be used: dead letters, and Held accounts' pulls."""

import sys
from typing import Annotated

import typer

from gateway.cli import identity
from gateway.cli.arguments import Limit
from gateway.cli.audited_reads import SUPPORT, audited_read
from gateway.cli.collections.formatting import LISTED_ITEMS, OneAccount, account_id, known_account, report_record
from gateway.cli.identity import As, audited_change
from gateway.cli.shell import UNUSABLE, AsJson, fail, group, report
from gateway.collections.segmentation import history, pulls
from gateway.core.settings import Settings
from gateway.operators.operator import OperatorRole
from gateway.storage.stores import collections_database

SHOWN_CHARS = 160  # of a dead letter in a list

app = group()


@audited_read(app, "dead-letters", SUPPORT, needs_case=True)
async def dead_letters(
    settings: Settings,
    entry: Annotated[
        int | None, typer.Argument(metavar="[ENTRY]", min=1, max=2**63 - 1, help="Write out this one's bytes.")
    ] = None,
    after: Annotated[int, typer.Option(min=0, max=2**63 - 1, metavar="ENTRY", help="Start after this one.")] = 0,
    limit: Limit = LISTED_ITEMS,
    as_json: AsJson = False,
) -> None:
    """List the updates whose account or sequence number could not be read, oldest first."""
    if entry is not None and as_json:
        fail("A dead letter's bytes are written as they came. Leave out --json.", UNUSABLE)
    async with collections_database(settings, bulk=True) as database:
        if entry is not None:
            raw = await history.raw_update(database, entry)
            sys.stdout.buffer.write(f"{raw!r}\n".encode() if sys.stdout.isatty() else raw)
            return
        letters = await history.entries_of(database, None, after, limit + 1)
    letters, cursor = letters[:limit], letters[limit - 1].entry if letters[limit:] else None
    lines = [f"{each.entry}  {each.received_at}  {each.reason}\n    {each.raw[:SHOWN_CHARS]!a}" for each in letters]
    more = [f"There are more: give --after {cursor}."] if cursor else []
    report_record({"deadLetters": letters, "next": cursor}, as_json, lines + more or ["There are no dead letters."])


@audited_read(app, "pulls", SUPPORT)
async def list_pulls(
    settings: Settings,
    breached: Annotated[bool, typer.Option("--breached", help="Only those that have been given up.")] = False,
    after: Annotated[str | None, typer.Option(metavar="ACCOUNT", help="Start after this one.")] = None,
    limit: Limit = LISTED_ITEMS,
    as_json: AsJson = False,
) -> None:
    """List the Held accounts, and how asking the host about each has gone."""
    async with collections_database(settings, bulk=True) as database:
        found = await pulls.open_pulls(database, account_id(after) if after else "", limit + 1, breached=breached)
    found, cursor = found[:limit], found[limit - 1].account_id if found[limit:] else None
    lines = [
        f"{each.account_id}  {each.attempts} failed  "
        + (f"breach at {each.breached_at}" if each.breached_at else "open")
        for each in found
    ]
    more = [f"There are more: give --after {cursor}."] if cursor else []
    report_record({"pulls": found, "next": cursor}, as_json, lines + more or ["There are none."])


@audited_change(app, "ask-again")
async def ask_again(settings: Settings, account: OneAccount = None, actor: As = None, as_json: AsJson = False) -> None:
    """Once the host is mended, start again the pulls that ended in a contract breach."""
    async with collections_database(settings, bulk=True) as database:
        account = await known_account(database, account)
        await identity.record_action(
            settings, actor, OperatorRole.SUPPORT, "collections.ask_again", account or "all", {}
        )
        count = await pulls.ask_again(database, account)
    report({"restarted": count}, as_json, f"Pulls started again: {count}.")
