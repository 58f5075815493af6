"""`tillgate sanctions`: the list against which payees are screened."""

from pathlib import Path
from typing import Annotated

import typer

from gateway.books.payouts.holds import Grounds, describe_grounds
from gateway.books.payouts.screening import lists, ofac
from gateway.books.payouts.screening.names import Screen
from gateway.cli import acting, times
from gateway.cli.acting import As, recorded
from gateway.cli.shell import REFUSED, UNUSABLE, AsJson, fail, group, report
from gateway.cli.viewing import FINANCE, PLAIN, showing
from gateway.core.clock import iso
from gateway.core.settings import Settings
from gateway.operators.operator import Role
from gateway.storage.stores import books_database

app = group()
sanctions = group("The list against which payees are screened.", under=app, name="sanctions")

_NO_LIST = "No sanctions list has been imported, so every payout will be held. Use `tillgate sanctions import`."


@recorded(sanctions, "import")
async def import_list(
    settings: Settings,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="OFAC's SDN.XML or SDN.CSV.")],
    aliases: Annotated[Path | None, typer.Argument(metavar="[ALIASES]", help="With SDN.CSV, its ALT.CSV.")] = None,
    no_aliases: Annotated[bool, typer.Option("--no-aliases", help="Take a CSV list that has no ALT.CSV.")] = False,
    shorter: Annotated[bool, typer.Option("--shorter", help="Take a list far shorter than the last.")] = False,
    actor: As = None,
    as_json: AsJson = False,
) -> None:
    """Put a list in force, in place of the last one."""
    try:
        parties = ofac.read_list(file, aliases)
    except ofac.UnreadableList as error:
        fail(str(error), UNUSABLE)
    if not (aliases or no_aliases or ofac.is_xml(file)):
        fail(f"{file} does not hold its parties' aliases. Give ALT.CSV after it, or else --no-aliases.", UNUSABLE)
    await acting.announce(
        settings, actor, Role.FINANCE, "sanctions.import", "list", {"digest": lists.digest_of(parties)}
    )
    now_ms = await times.now_ms(settings)
    async with books_database(settings, bulk=True) as books:
        _report_list(await lists.import_list(books, parties, now_ms, may_shrink=shorter), as_json)


@showing(sanctions, "show", PLAIN)
async def show_list(settings: Settings, as_json: AsJson = False) -> None:
    """Show which list is in force."""
    async with books_database(settings) as books:
        _report_list(await lists.in_force(books) or fail(_NO_LIST), as_json)


@showing(sanctions, "check", FINANCE, ours="score")
async def check(
    settings: Settings,
    name: Annotated[str, typer.Argument(metavar="NAME", help="A person's or a company's.")],
    as_json: AsJson = False,
) -> None:
    """Screen a name as a payout would. Exits with 1 if it matches."""
    async with books_database(settings, bulk=True) as books:
        matches = Screen(await lists.parties_in_force(books) or fail(_NO_LIST)).matches(name)
    lines = [describe_grounds(Grounds("match", "", (each,))) for each in matches]
    report({"matches": matches}, as_json, "\n".join(lines) or "No match.")
    if matches:
        raise typer.Exit(REFUSED)


def _report_list(it: lists.SanctionsList, as_json: bool) -> None:
    text = f"In force since {iso(it.imported_ms)}: {it.parties} parties, with {it.names} names."
    report(it, as_json, text)
