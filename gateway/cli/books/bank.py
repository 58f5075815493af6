"""`tillgate bank`: the bank's statements and status reports."""

from pathlib import Path
from typing import Annotated

import typer

from gateway.books.bank.formats.model import MAX_FILE_BYTES, UnreadableBankFile, clean_text
from gateway.books.bank.importer import BankImportResult, import_bank_file
from gateway.cli import identity, times
from gateway.cli.audited_reads import FINANCE, audited_read
from gateway.cli.books.unproved import sandbox_advice
from gateway.cli.identity import As
from gateway.cli.shell import UNUSABLE, AsJson, fail, group, report
from gateway.core.errors import Refusal
from gateway.core.money import format_money
from gateway.core.settings import Settings, required
from gateway.operators.operator import OperatorRole
from gateway.storage.stores import books_database

app = group()
bank_app = group("What the bank says of our accounts.", under=app, name="bank")

_STATES = {"repeated": "nothing new", "waiting": "waiting", "set_aside": "set aside", "operating": "kept, not posted"}


@audited_read(bank_app, "import", FINANCE)
async def import_(
    settings: Settings,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="camt.053, MT940 or pain.002.")],
    replace: Annotated[bool, typer.Option("--replace", help="It corrects the bank's latest statement.")] = False,
    actor: As = None,
    as_json: AsJson = False,
) -> None:
    """Import a statement or a payment status report. Importing it again changes nothing."""
    bank = required(settings.bank, "bank")
    with file.open("rb") as stream:
        content = stream.read(MAX_FILE_BYTES + 1)
    await identity.record_action(
        settings, actor, OperatorRole.FINANCE, "bank.import", clean_text(file.name), {"replace": replace}
    )
    now_ms = await times.now_ms(settings)
    async with books_database(settings, bulk=True) as books:
        try:
            done = await import_bank_file(books, bank, file.name, content, now_ms, replacing=replace)
        except UnreadableBankFile as error:
            fail(f"Nothing was imported from {file}. {error}", UNUSABLE)
        except Refusal as refusal:
            fail(f"Nothing was imported from {file}. {refusal}")
    advice = sandbox_advice(settings) if any(each.state == "waiting" for each in done.statements) else []
    report(done, as_json, "\n".join([_text(done), *advice]))


def _text(done: BankImportResult) -> str:
    shown = [
        each for each in done.statements if each.entries or each.closing or each.state not in ("taken", "repeated")
    ]
    lines = [
        f"{each.account}  {each.name}  closes at {format_money(each.closing, each.currency)}  "
        + _STATES.get(each.state, f"new entries: {each.entries}")
        for each in shown
    ]
    if empty := len(done.statements) - len(shown):
        lines.append(f"Empty accounts: {empty}.")
    kinds = ("deposits", "payouts", "returns", "rejections", "corrections", "charges", "breaks")
    counts = ", ".join(f"{kind} {count}" for kind in kinds if (count := getattr(done, kind)))
    lines.append(f"Recorded: {counts}." if counts else "No money moved in the books.")
    if done.pending:
        lines.append(f"Entries left out until the bank books them: {done.pending}.")
    # A missing file leaves the same gap in every empty account, so one such note is enough.
    notes = [each.note for each in shown if each.note] or [each.note for each in done.statements if each.note][:1]
    return "\n".join([*lines, *notes])
