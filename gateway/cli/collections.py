"""`tillgate collections`: explain and replay allocations, work the dead letters and pulls, and check conformance."""

import os
import sys
from typing import Annotated

import typer
from msgspec import Raw

from gateway.cli import acting, convergence, rule_versions
from gateway.cli.acting import As, recorded
from gateway.cli.shell import REFUSED, UNUSABLE, AsJson, command, config_path, fail, group, report
from gateway.cli.viewing import SUPPORT, showing
from gateway.collections.segmentation import explanation, history, pulls, queues, replay
from gateway.collections.segmentation.conformance import fixtures, subjects
from gateway.collections.segmentation.instants import parse_instant_us
from gateway.collections.segmentation.model import QUEUES, encode_record
from gateway.collections.segmentation.model.schema import ACCOUNT_ID
from gateway.collections.segmentation.rule_versions import read_rules
from gateway.collections.segmentation.search import open_projector
from gateway.core.errors import Refusal
from gateway.core.money import format_money
from gateway.core.settings import OpenSearch, Settings, load_settings, required
from gateway.operators.operator import Role
from gateway.storage.database import Database
from gateway.storage.stores import collections_database

KEY_VARIABLE = "TILLGATE_COLLECTIONS_KEY"
LISTED_ITEMS = 100
MAX_LISTED_ITEMS = 10_000
SHOWN_CHARS = 160  # of a dead letter in a list

app = group()
collections_app = group(
    "Accounts in arrears: their queues, and whether they may be chased.", under=app, name="collections"
)
collections_app.add_typer(rule_versions.app)
collections_app.add_typer(convergence.app)
search_app = group("The OpenSearch read model.", under=collections_app, name="search")

Limit = Annotated[int, typer.Option(min=1, max=MAX_LISTED_ITEMS, metavar="N", help="How many to list.")]
OneAccount = Annotated[str | None, typer.Argument(metavar="[ACCOUNT]", help="Only this account.")]


def _account(given: str) -> str:
    if not ACCOUNT_ID.match(account_id := given.strip().upper()):
        fail("An account's id is ten letters or digits.", UNUSABLE)
    return account_id


def _report(value: object, as_json: bool, lines: list[str]) -> None:
    report(Raw(encode_record(value)), as_json, "\n".join(lines))


@showing(collections_app, "explain", SUPPORT)
async def explain(
    settings: Settings, account: Annotated[str, typer.Argument(metavar="ACCOUNT")], as_json: AsJson = False
) -> None:
    """Show where an account is, and each update, version and row that put it there."""
    async with collections_database(settings, bulk=True) as database:
        story = await explanation.explain(database, _account(account))
    _report(story, as_json, explanation.tell(story))


@showing(collections_app, "queue", SUPPORT)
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
    _report(page, as_json, lines + (["There are more."] if page.next else []) or [f"{name} is empty."])


@showing(collections_app, "reproduce", SUPPORT)
async def reproduce(settings: Settings, account: OneAccount = None, as_json: AsJson = False) -> None:
    """Make every stored decision again from its own inputs and rule version. Exit 1 on any difference."""
    async with collections_database(settings, bulk=True) as database:
        found = await replay.reproduce(database, await _known(database, account))
    counts = f"{found.decisions} decisions and {found.other_entries} updates that changed nothing"
    _report(found, as_json, [*_differences(found), f"Reproduction of {counts}: {found.different or 'none'} differ."])
    if found.different:
        raise typer.Exit(REFUSED)


@showing(collections_app, "re-evaluate", SUPPORT)
async def re_evaluate(
    settings: Settings,
    version: Annotated[str, typer.Argument(metavar="VERSION", help="A published rule version.")],
    account: OneAccount = None,
    as_json: AsJson = False,
) -> None:
    """Show what stored decisions would have been under another rule version. A difference is no fault."""
    async with collections_database(settings, bulk=True) as database:
        found = await replay.re_evaluate(database, await read_rules(database, version), await _known(database, account))
    title = f"Re-evaluation under rule version {version}. This is not a reproduction, and nothing was changed."
    total = f"{found.different} of {found.decisions} decisions would have differed."
    _report(found, as_json, [title, *_differences(found), total, *rule_versions.move_lines(found.moves)])


async def _known(database: Database, account: str | None) -> str | None:
    """A mistyped id must not pass as an account with nothing wrong."""
    if account is not None:
        await history.record_of(database, account := _account(account))
    return account


def _differences(found: replay.Reproduction | replay.ReEvaluation) -> list[str]:
    more = found.different - len(found.differences)
    return [f"{each.subject}: {each.detail}" for each in found.differences] + ([f"and {more} more"] if more else [])


@showing(collections_app, "dead-letters", SUPPORT, needs_case=True)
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
    _report({"deadLetters": letters, "next": cursor}, as_json, lines + more or ["There are no dead letters."])


@showing(collections_app, "pulls", SUPPORT)
async def list_pulls(
    settings: Settings,
    breached: Annotated[bool, typer.Option("--breached", help="Only those that have been given up.")] = False,
    after: Annotated[str | None, typer.Option(metavar="ACCOUNT", help="Start after this one.")] = None,
    limit: Limit = LISTED_ITEMS,
    as_json: AsJson = False,
) -> None:
    """List the Held accounts, and how asking the host about each has gone."""
    async with collections_database(settings, bulk=True) as database:
        found = await pulls.open_pulls(database, _account(after) if after else "", limit + 1, breached=breached)
    found, cursor = found[:limit], found[limit - 1].account_id if found[limit:] else None
    lines = [
        f"{each.account_id}  {each.attempts} failed  "
        + (f"breach at {each.breached_at}" if each.breached_at else "open")
        for each in found
    ]
    more = [f"There are more: give --after {cursor}."] if cursor else []
    _report({"pulls": found, "next": cursor}, as_json, lines + more or ["There are none."])


@recorded(collections_app, "ask-again")
async def ask_again(settings: Settings, account: OneAccount = None, actor: As = None, as_json: AsJson = False) -> None:
    """Once the host is mended, start again the pulls that ended in a contract breach."""
    async with collections_database(settings, bulk=True) as database:
        account = await _known(database, account)
        await acting.announce(settings, actor, Role.SUPPORT, "collections.ask_again", account or "all", {})
        count = await pulls.ask_again(database, account)
    report({"restarted": count}, as_json, f"Pulls started again: {count}.")


@command(collections_app, "conformance")
async def conformance(
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help=f"Any implementation. Its key is in ${KEY_VARIABLE}.")
    ] = None,
    library: Annotated[bool, typer.Option("--library", help="Test the model itself, with no server.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run fixtures F1 to F21 and the tie, by default against the service in the settings.

    Over HTTP this leaves made-up accounts behind, and switches every account's rule version for a moment.
    """
    if library and url:
        fail("Give --library or --url, not both.", UNUSABLE)
    if library:
        verdicts = await fixtures.run(subjects.Library())
    else:
        async with subjects.remote(*_target(url)) as subject:
            verdicts = await fixtures.run(subject)
    passed = sum(each.passed for each in verdicts)
    lines = [f"{each.fixture:<4} {'passed' if each.passed else f'FAILED: {each.detail}'}" for each in verdicts]
    result = {"passed": passed, "failed": len(verdicts) - passed, "fixtures": verdicts}
    _report(result, as_json, [*lines, f"{passed} of {len(verdicts)} passed."])
    if passed < len(verdicts):
        raise typer.Exit(REFUSED)


def _target(url: str | None) -> tuple[str, str]:
    """The key in the settings is never sent to another address."""
    if url is None:
        section = required(load_settings(config_path()).collections, "collections")
        return f"http://{section.listen}", section.key
    if not url.startswith(("http://", "https://")):
        fail("--url begins with http:// or https://.", UNUSABLE)
    if not ((key := os.environ.get(KEY_VARIABLE, "").strip()) and key.isprintable()):
        fail(f"Put that service's key in ${KEY_VARIABLE}.", UNUSABLE)
    return url, key


def _opensearch(settings: Settings) -> OpenSearch:
    return required(required(settings.collections, "collections").opensearch, "collections.opensearch")


@recorded(search_app, "rebuild")
async def rebuild(settings: Settings, actor: As = None, as_json: AsJson = False) -> None:
    """Fill a new index from the decision records, and then put it in the old one's place."""
    await acting.announce(settings, actor, Role.ADMIN, "collections.rebuild", "search", {})
    async with (
        collections_database(settings, bulk=True) as store,
        open_projector(_opensearch(settings), store) as search,
    ):
        count = await search.rebuild()
    report({"decisions": count}, as_json, f"Rebuilt the index from {count} decision records.")


@showing(search_app, "check", SUPPORT, ours="agreed")
async def check(settings: Settings, as_json: AsJson = False) -> None:
    """Compare each queue's order in OpenSearch with PostgreSQL's. Exit 1 on any difference."""
    async with (
        collections_database(settings, bulk=True) as store,
        open_projector(_opensearch(settings), store) as search,
    ):
        found = await search.compare()
    lines = [
        f"{each.queue}: "
        + (f"at {each.agreed + 1}, {each.difference}" if each.difference else f"all {each.agreed} agree")
        for each in found
    ]
    _report({"queues": found}, as_json, lines)
    if any(each.difference for each in found):
        raise typer.Exit(REFUSED)
