"""`tillgate sanctions`: the list against which payees are screened."""

from pathlib import Path
from typing import Annotated

import typer

from gateway.books.approvals.executor import open_executor
from gateway.books.payouts.screening import lists, ofac
from gateway.books.payouts.screening.holds import HoldGrounds, describe_grounds
from gateway.books.payouts.screening.names import NameScreener
from gateway.books.recovery.receipt_store import ReceiptStore
from gateway.cli import identity, times
from gateway.cli.audited_reads import FINANCE, NOTHING_MASKED, audited_read
from gateway.cli.identity import As, Reason, audited_change
from gateway.cli.shell import REFUSED, UNUSABLE, AsJson, fail, group, report
from gateway.core.clock import iso
from gateway.core.settings import Settings
from gateway.operators.operator import OperatorRole
from gateway.operators.signatures import public_keys
from gateway.storage.database import Database
from gateway.storage.stores import books_database, control_database

app = group()
sanctions = group("The list against which payees are screened.", under=app, name="sanctions")


@audited_change(sanctions, "import")
async def import_list(
    settings: Settings,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="OFAC's SDN.XML or SDN.CSV.")],
    aliases: Annotated[Path | None, typer.Argument(metavar="[ALIASES]", help="With SDN.CSV, its ALT.CSV.")] = None,
    no_aliases: Annotated[bool, typer.Option("--no-aliases", help="Take a CSV list that has no ALT.CSV.")] = False,
    actor: As = None,
    as_json: AsJson = False,
) -> None:
    """Screen payees against this list too. It replaces the last one when two operators adopt it."""
    try:
        parties = ofac.read_list(file, aliases)
    except ofac.UnreadableList as error:
        fail(str(error), UNUSABLE)
    if not (aliases or no_aliases or ofac.is_xml(file)):
        fail(f"{file} does not hold its parties' aliases. Give ALT.CSV after it, or else --no-aliases.", UNUSABLE)
    await identity.record_action(
        settings, actor, OperatorRole.FINANCE, "sanctions.import", "list", {"digest": lists.digest_of(parties)}
    )
    now_ms = await times.now_ms(settings)
    async with control_database(settings, bulk=True) as control, books_database(settings, bulk=True) as books:
        await lists.import_list(books, parties, now_ms)
        await ReceiptStore(settings, control, books).sync()
        await _report_lists(settings, books, as_json)


@audited_read(sanctions, "adopt", FINANCE, needs_case=True)
async def adopt_list(settings: Settings, reason: Reason = "", actor: As = None, as_json: AsJson = False) -> None:
    """Propose the latest list as the one to rely on. A second finance operator must approve."""
    async with open_executor(settings) as executor:
        proposer = await identity.authenticate_operator(executor.control, actor)
        adoption = await lists.build_adoption(executor.books, public_keys(settings), settings.mode)
        proposal = await executor.propose(proposer, lists.ADOPT, adoption, reason)
    identity.report_proposal(proposal.id, as_json, lists.ADOPT.describe(adoption))


@audited_read(sanctions, "show", NOTHING_MASKED)
async def show_list(settings: Settings, as_json: AsJson = False) -> None:
    """Show the latest list, and the one that two operators adopted."""
    async with books_database(settings) as books:
        await _report_lists(settings, books, as_json)


@audited_read(sanctions, "check", FINANCE, unmasked="score")
async def check(
    settings: Settings,
    name: Annotated[str, typer.Argument(metavar="NAME", help="A person's or a company's.")],
    as_json: AsJson = False,
) -> None:
    """Screen a name as a payout would. Exits with 1 if it matches."""
    async with books_database(settings, bulk=True) as books:
        listed = await lists.active_lists(books, public_keys(settings), settings.mode)
    matches = NameScreener(listed.parties or fail(lists.NO_LIST)).matches(name)
    lines = [describe_grounds(HoldGrounds("match", "", (each,))) for each in matches]
    report({"matches": matches}, as_json, "\n".join(lines) or "No match.")
    if matches:
        raise typer.Exit(REFUSED)


async def _report_lists(settings: Settings, books: Database, as_json: bool) -> None:
    def described(it: lists.SanctionsList) -> str:
        return f"{it.parties} parties with {it.names} names, imported at {iso(it.imported_ms)}, digest {it.digest}"

    latest = await lists.latest_list(books) or fail(lists.NO_LIST)
    adopted = await lists.adopted_list(books, public_keys(settings), settings.mode)
    lines = [f"Adopted: {described(adopted)}." if adopted else "No list is adopted, so every payout is held."]
    if latest != adopted:
        lines += [f"Screened against too: {described(latest)}.", "Propose it with `tillgate sanctions adopt`."]
    report({"latest": latest, "adopted": adopted}, as_json, "\n".join(lines))
