"""`tillgate cards`: bringing a merchant's saved cards over from Stripe. It runs on a host of the CDE."""

import codecs
import contextlib
import os
import resource
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, BinaryIO, TextIO

import typer

from adapters.settlement import UnreadableFile
from cde_proxy.card_import.export_file import MAX_PASSPHRASE_BYTES, ExportFile
from cde_proxy.card_import.importer import ImportSummary, open_import
from cde_proxy.card_import.rows import Problem
from gateway.cli.identity import As, audited_change, given_credential, required_credential
from gateway.cli.live_checks import live_mode_problems
from gateway.cli.progress import progress_bar
from gateway.cli.shell import REFUSED, UNUSABLE, AsJson, fail, group, report
from gateway.core.errors import Refusal, Unavailable
from gateway.core.settings import Settings, SettingsError

app = group()
cards_app = group("Saved cards.", under=app, name="cards")

_MAP_HELP = "Where to write each old id with its new one. A file that is there is replaced."
_PASSPHRASE_HELP = "A file with the passphrase of GnuPG's key. Otherwise a terminal is asked for it."


@audited_change(cards_app, "import")
async def import_(
    settings: Settings,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Stripe's encrypted export, of CSV or JSON.")],
    merchant: Annotated[str, typer.Option(metavar="ID", parser=str.strip, help="Whose customers they become.")],
    map_file: Annotated[Path, typer.Option("--map", metavar="OUT.csv", help=_MAP_HELP)],
    passphrase_file: Annotated[Path | None, typer.Option(metavar="FILE", help=_PASSPHRASE_HELP)] = None,
    actor: As = None,
    as_json: AsJson = False,
) -> None:
    """Import customers and their cards. Running it again adds only what is missing."""
    if problems := live_mode_problems(settings):
        raise SettingsError(" ".join(problems))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a dump of this process, or of GnuPG, would hold card numbers
    credential = given_credential(actor) if settings.mode == "sandbox" else required_credential(actor)
    if file.exists() and not file.is_file():
        fail(f"{file} is not a file. It is read twice, so a pipe will not do.", UNUSABLE)
    with file.open("rb") as stream:
        _check_map_path(map_file, file)
        export = _open_export(stream, settings, passphrase_file)
        async with open_import(settings, merchant, credential) as run:
            await run.begin(os.fsencode(file.name).decode(errors="replace"), export)
            with progress_bar("Checking the file") as progress:
                try:
                    await run.check(export, progress)
                except UnreadableFile as error:
                    fail(f"{file}: {error} Nothing was imported.", UNUSABLE)
                try:
                    await run.store(export, progress, _print_problem)
                    progress("Writing the map", 0, 1)
                    with _replacing(map_file.resolve()) as id_map:
                        await run.write_map(id_map)
                except (UnreadableFile, Unavailable, Refusal) as error:
                    status = UNUSABLE if isinstance(error, UnreadableFile) else REFUSED
                    fail(f"{str(error).rstrip('.')}. What was imported stays. Run this again to finish.", status)
    report(run.summary, as_json, _summary_text(run.summary, map_file))


def _open_export(stream: BinaryIO, settings: Settings, passphrase_file: Path | None) -> ExportFile:
    export = ExportFile(stream)
    if not export.is_encrypted:
        if settings.mode != "sandbox":
            fail("Live mode takes only a PGP-encrypted file. Give the export as Stripe sent it, and erase this copy.")
    elif passphrase_file:
        with passphrase_file.open("rb") as lines:
            export.passphrase = lines.readline(MAX_PASSPHRASE_BYTES).removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")
    elif sys.stdin.isatty():
        asked = "Passphrase of the PGP key, if it has one"
        export.passphrase = os.fsencode(typer.prompt(asked, "", hide_input=True, show_default=False, err=True))
    return export


def _check_map_path(path: Path, export: Path) -> None:
    if path.exists() and (not path.is_file() or path.samefile(export)):
        fail(f"--map would replace {path}, which is not a map. Name a file of its own.", UNUSABLE)
    if not os.access(folder := path.resolve().parent, os.W_OK) or not folder.is_dir():
        fail(f"The map cannot be written, because {folder} is missing or read-only.", UNUSABLE)


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[TextIO]:
    """Writes a draft first, so that half a map is never handed to a merchant."""
    draft = path.with_name(f"{path.name}.{os.getpid()}.part")
    try:
        with draft.open("w", newline="") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _print_problem(problem: Problem) -> None:
    named = f" ({problem.id})" if problem.id else ""
    print(f"Line {problem.line}{named}: {'Skipped. ' * problem.skipped}{problem.cause}", file=sys.stderr)


def _summary_text(summary: ImportSummary, map_file: Path) -> str:
    lines = [
        f"Customers added: {summary.customers:,}. Cards added: {summary.cards:,}. Rows skipped: {summary.skipped:,}."
    ]
    if summary.already_imported:
        lines.append(f"Cards that had been imported already: {summary.already_imported:,}.")
    if summary.without_transaction_id:
        lines.append(f"Cards added with no network transaction id: {summary.without_transaction_id:,}.")
    return "\n".join([*lines, f"The map of old ids to new is in {map_file}."])
