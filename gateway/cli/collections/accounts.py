"""`tillgate collections`: explain and replay allocations. The other modules' commands are added here."""

from typing import Annotated

import typer

from gateway.cli.arguments import Limit
from gateway.cli.audited_reads import SUPPORT, audited_read
from gateway.cli.collections import conformance, convergence, intake, rule_versions, search
from gateway.cli.collections.formatting import (
    LISTED_ITEMS,
    Account,
    OneAccount,
    account_id,
    known_account,
    report_record,
)
from gateway.cli.shell import REFUSED, UNUSABLE, AsJson, fail, group
from gateway.collections.instants import parse_instant_us
from gateway.collections.segmentation import explanation, queues, replay
from gateway.collections.segmentation.model import QUEUES
from gateway.collections.segmentation.rule_versions import read_rules
from gateway.core.errors import Refusal
from gateway.core.money import format_money
from gateway.core.settings import Settings
from gateway.storage.stores import collections_database

app = group()
collections_app = group(
    "Accounts in arrears: their queues, and whether they may be chased.", under=app, name="collections"
)
for part in (intake, rule_versions, convergence, search, conformance):
    collections_app.add_typer(part.app)


@audited_read(collections_app, "explain", SUPPORT)
async def explain(settings: Settings, account: Account, as_json: AsJson = False) -> None:
    """Show where an account is, and each update, version and row that put it there."""
    async with collections_database(settings, bulk=True) as database:
        found = await explanation.explain(database, account_id(account))
    report_record(found, as_json, explanation.render(found))


@audited_read(collections_app, "queue", SUPPORT)
async def queue(
    settings: Settings,
    name: Annotated[str, typer.Argument(metavar="QUEUE", help=f"One of {', '.join(QUEUES)}.")],
    as_of: Annotated[str | None, typer.Option(metavar="TIME", help="A past instant, with its zone.")] = None,
    limit: Limit = LISTED_ITEMS,
    as_json: AsJson = False,
) -> None:
    """Show the top of a queue, now or as it stood. It does not say who may be chased: the queue's route does."""
    try:
        as_of_us = None if as_of is None else parse_instant_us(as_of)
    except Refusal as refusal:
        fail(str(refusal), UNUSABLE)
    async with collections_database(settings, bulk=True) as database:
        page = await queues.queue_page(database, name, limit, None, as_of_us)
    lines = [
        f"{e.position:>5}  {e.account_id}  "
        + (
            f"{format_money(e.pursuable_minor or 0, 'gbp'):>16}  {e.months_in_arrears:>3} months  {e.status}"
            if e.status
            else ""
        )
        for e in page.data
    ]
    report_record(page, as_json, lines + (["There are more."] if page.next else []) or [f"{name} is empty."])


@audited_read(collections_app, "reproduce", SUPPORT)
async def reproduce(settings: Settings, account: OneAccount = None, as_json: AsJson = False) -> None:
    """Make every stored decision again from its own inputs and rule version. Exits with 1 on any difference."""
    async with collections_database(settings, bulk=True) as database:
        found = await replay.reproduce(database, await known_account(database, account))
    counts = f"{found.decisions} decisions and {found.other_entries} updates that changed nothing"
    report_record(
        found, as_json, [*_differences(found), f"Reproduction of {counts}: {found.different or 'none'} differ."]
    )
    if found.different:
        raise typer.Exit(REFUSED)


@audited_read(collections_app, "re-evaluate", SUPPORT)
async def re_evaluate(
    settings: Settings,
    version: Annotated[str, typer.Argument(metavar="VERSION", help="A published rule version.")],
    account: OneAccount = None,
    as_json: AsJson = False,
) -> None:
    """Show what stored decisions would have been under another rule version. A difference is no fault."""
    async with collections_database(settings, bulk=True) as database:
        found = await replay.re_evaluate(
            database, await read_rules(database, version), await known_account(database, account)
        )
    title = f"Re-evaluation under rule version {version}. This is not a reproduction, and nothing was changed."
    total = f"{found.different} of {found.decisions} decisions would have differed."
    report_record(found, as_json, [title, *_differences(found), total, *rule_versions.move_lines(found.moves)])


def _differences(found: replay.Reproduction | replay.ReEvaluation) -> list[str]:
    more = found.different - len(found.differences)
    return [f"{each.subject}: {each.detail}" for each in found.differences] + ([f"and {more} more"] if more else [])
