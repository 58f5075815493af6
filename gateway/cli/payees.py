"""Commands for who may be paid: merchants' settlement accounts, and the sanctions list."""

from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import asdict

from gateway.books.approvals.desk import open_desk
from gateway.books.payouts import accounts
from gateway.books.payouts.bank_account import parse_account
from gateway.books.payouts.holds import Grounds, describe_grounds
from gateway.books.payouts.screening import lists, ofac
from gateway.books.payouts.screening.names import Screen
from gateway.cli import acting
from gateway.cli.acting import As, Reason, recorded
from gateway.cli.shell import REFUSED, UNUSABLE, AsJson, fail, group, report
from gateway.cli.viewing import FINANCE, PLAIN, showing
from gateway.core.clock import iso
from gateway.core.settings import Settings
from gateway.merchants.onboarding import find_merchant
from gateway.operators.operator import Role
from gateway.operators.signatures import public_keys
from gateway.storage.business_time import read_clock
from gateway.storage.stores import books_database, control_database

app = group()
account = group("The bank account that a merchant is paid to.", under=app, name="settlement-account")
sanctions = group("The list against which payees are screened.", under=app, name="sanctions")

MerchantId = Annotated[str, typer.Argument(metavar="MERCHANT", help="The merchant's id.")]

_NO_LIST = "No sanctions list has been imported, so every payout will be held. Use `tillgate sanctions import`."


@showing(account, "set", FINANCE, needs_case=True)
async def set_account(
    settings: Settings,
    merchant: MerchantId,
    holder: Annotated[str, typer.Option(metavar="NAME", help="The name on the account.")],
    iban: Annotated[str, typer.Option(metavar="TEXT", help="The account, where it has an IBAN.")] = "",
    number: Annotated[str, typer.Option(metavar="TEXT", help="Or else its number, with --bic or --clearing.")] = "",
    bic: Annotated[str, typer.Option(metavar="TEXT", help="Its bank's BIC.")] = "",
    clearing: Annotated[str, typer.Option(metavar="SYSTEM:CODE", help="As in USABA:021000021.")] = "",
    not_a_card: Annotated[bool, typer.Option("--not-a-card", help="Take a number that looks like a card's.")] = False,
    reason: Reason = "",
    actor: As = None,
    as_json: AsJson = False,
) -> None:
    """Propose a merchant's account. A second finance operator must approve."""
    try:
        given = parse_account(holder, iban=iban, number=number, bic=bic, clearing=clearing, not_a_card=not_a_card)
    except ValueError as error:
        fail(str(error), UNUSABLE)
    async with open_desk(settings) as desk:
        proposer = await acting.operator(desk.control, actor)
        change = await accounts.change_for(desk.books, await find_merchant(desk.control, merchant.strip()), given)
        proposal = await desk.propose(proposer, accounts.SET_ACCOUNT, change, reason)
    acting.report_proposal(proposal.id, as_json, accounts.SET_ACCOUNT.describe(change))


@showing(account, "show", FINANCE)
async def show_account(settings: Settings, merchant: MerchantId, as_json: AsJson = False) -> None:
    """Show the account in force, after verifying its approval."""
    async with control_database(settings) as control, books_database(settings) as books:
        whose = await find_merchant(control, merchant.strip())
        found = await accounts.Payees(books, public_keys(settings), settings.mode).of([whose])
    if whose.id not in found:
        fail(f"{whose.id} has no settlement account. Propose one with `tillgate settlement-account set`.")
    if (payee := found[whose.id]) is None:
        fail(f"The approval of the account of {whose.id} cannot be verified, so it is not paid. Run `tillgate audit`.")
    it, source = payee.account, f"approved as {payee.proposal}" if payee.proposal else "made up by the sandbox"
    shown = asdict(it) | {"id": payee.id, "merchant": whose.id, "account": it.number, "proposal": payee.proposal}
    report(shown, as_json, f"{payee.id}  {accounts.describe_account(it)}, {source}")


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
    async with control_database(settings) as control, books_database(settings, bulk=True) as books:
        now_ms = (await read_clock(control)).now_ms()
        _report_list(await lists.import_list(books, parties, now_ms, may_shrink=shorter), as_json)


@showing(sanctions, "show", PLAIN)
async def show_list(settings: Settings, as_json: AsJson = False) -> None:
    """Show which list is in force."""
    async with books_database(settings) as books:
        _report_list(await lists.in_force(books) or fail(_NO_LIST), as_json)


@showing(sanctions, "check", FINANCE, ours="score")
async def check(settings: Settings, name: str, as_json: AsJson = False) -> None:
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
