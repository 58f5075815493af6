"""`tillgate settlement-account`: where each merchant is paid."""

from typing import Annotated

import typer
from msgspec.structs import asdict

from gateway.books.approvals.executor import open_executor
from gateway.books.payouts import settlement_accounts
from gateway.books.payouts.bank_account import parse_account
from gateway.cli import identity
from gateway.cli.arguments import MerchantId, as_usage_error
from gateway.cli.audited_reads import FINANCE, audited_read
from gateway.cli.identity import As, Reason
from gateway.cli.shell import AsJson, fail, group, report
from gateway.core.settings import Settings
from gateway.merchants.onboarding import find_merchant
from gateway.operators.signatures import public_keys
from gateway.storage.stores import books_database, control_database

app = group()
account = group("The bank account that a merchant is paid to.", under=app, name="settlement-account")


@audited_read(account, "set", FINANCE, needs_case=True)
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
    with as_usage_error():
        given = parse_account(holder, iban=iban, number=number, bic=bic, clearing=clearing, not_a_card=not_a_card)
    async with open_executor(settings) as executor:
        proposer = await identity.authenticate_operator(executor.control, actor)
        change = await settlement_accounts.build_account_change(
            executor.books, await find_merchant(executor.control, merchant), given
        )
        proposal = await executor.propose(proposer, settlement_accounts.SET_ACCOUNT, change, reason)
    identity.report_proposal(proposal.id, as_json, settlement_accounts.SET_ACCOUNT.describe(change))


@audited_read(account, "show", FINANCE)
async def show_account(settings: Settings, merchant: MerchantId, as_json: AsJson = False) -> None:
    """Show the account in force, after verifying its approval."""
    async with control_database(settings) as control, books_database(settings) as books:
        whose = await find_merchant(control, merchant)
        found = await settlement_accounts.PayeeResolver(books, public_keys(settings), settings.mode).resolve([whose])
    if whose.id not in found:
        fail(f"{whose.id} has no settlement account. Propose one with `tillgate settlement-account set`.")
    if (payee := found[whose.id]) is None:
        fail(f"The approval of the account of {whose.id} cannot be verified, so it is not paid. Run `tillgate audit`.")
    it, source = payee.account, f"approved as {payee.proposal}" if payee.proposal else "made up by the sandbox"
    shown = asdict(it) | {"id": payee.id, "merchant": whose.id, "account": it.number, "proposal": payee.proposal}
    report(shown, as_json, f"{payee.id}  {settlement_accounts.describe_account(it)}, {source}")
