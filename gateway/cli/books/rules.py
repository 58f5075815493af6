"""`tillgate books rules` and `books replay`: versions of the posting rules, and replaying the ledger."""

import asyncio
import contextlib
import signal
import time
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from gateway.books.approvals.executor import open_executor
from gateway.books.ledger.input.logs import open_books_and_logs
from gateway.books.ledger.rules import versions
from gateway.books.ledger.rules.rulebook import MAX_FILE_CHARS, Rulebook, parse_rulebook, require_complete
from gateway.books.replay import promotion
from gateway.books.replay.full_replay import replay
from gateway.books.replay.journal_replay import ReplayDifference
from gateway.books.replay.rule_requirements import unmet_requirements
from gateway.books.replay.shadow import ShadowReport, open_shadow, rules_in_force
from gateway.cli import identity, times
from gateway.cli.audited_reads import FINANCE, NOTHING_MASKED, audited_read
from gateway.cli.identity import As, Reason, audited_change
from gateway.cli.progress import progress_bar
from gateway.cli.shell import REFUSED, UNUSABLE, AsJson, command, fail, group, report
from gateway.core.clock import iso, parse_duration_ms
from gateway.core.errors import Refusal
from gateway.core.money import format_money
from gateway.core.settings import Settings
from gateway.operators.operator import OperatorRole
from gateway.operators.signatures import public_keys
from gateway.storage.stores import books_database

FOLLOW_POLL_S = 1

app = group()
rules_app = group("The versions of the posting rules.", under=app, name="rules")

File = Annotated[Path, typer.Argument(metavar="FILE", help="A TOML file of posting rules.")]
Candidate = Annotated[str, typer.Argument(metavar="RULES", help="A file of posting rules, or a stored version.")]


@audited_read(app, "replay", FINANCE)
async def replay_ledger(settings: Settings, as_json: AsJson = False) -> None:
    """Rebuild the whole ledger from the logs in scratch space, and compare. Exits with 1 on any difference."""
    async with open_books_and_logs(settings) as (books, logs):
        with progress_bar("Replaying") as progress:
            found = await replay(books, logs, partial(progress, "Replaying"))
    counts = f"Records: {found.records}. Transactions: {found.transactions}. Parked: {found.parked}."
    report(
        found,
        as_json,
        "\n".join(
            [*_difference_lines(found.examples, found.differences), f"{counts} Differences: {found.differences}."]
        ),
    )
    if found.differences:
        raise typer.Exit(REFUSED)


@command(rules_app, "check")
def check(file: File, as_json: AsJson = False) -> None:
    """Check that a file has a rule for every kind of fact, each balanced and fit to use. It needs no database."""
    rulebook = _read_rule_file(file)
    if found := [f"{kind}: {cause}." for kind, cause in unmet_requirements(rulebook)]:
        fail("\n".join([f"{file} cannot be put in force.", *found]))
    report({"version": rulebook.version, "changes": rulebook.changes}, as_json, f"{file} balances: {rulebook.version}.")


@audited_change(rules_app, "register")
async def register(settings: Settings, file: File, actor: As = None, as_json: AsJson = False) -> None:
    """Store a file as a version, without putting it in force."""
    rulebook = _read_rule_file(file)
    await identity.record_action(settings, actor, OperatorRole.FINANCE, "rules.register", rulebook.version, {})
    async with books_database(settings) as books:
        await versions.register(books, rulebook)
    report({"version": rulebook.version}, as_json, f"Stored {rulebook.version}.")


@audited_read(rules_app, "list", NOTHING_MASKED)
async def list_versions(settings: Settings, as_json: AsJson = False) -> None:
    """List the stored versions, oldest first."""
    async with books_database(settings, bulk=True) as books:
        found = await versions.list_versions(books, public_keys(settings))
    lines = [f"{each.version}  stored {iso(each.stored_ms)}  {each.state}  {each.proposal or ''}" for each in found]
    report({"versions": found}, as_json, "\n".join(map(str.rstrip, lines)) or "None yet: the poster has not started.")


@audited_read(rules_app, "show", NOTHING_MASKED)
async def show(
    settings: Settings,
    version: Annotated[str | None, typer.Argument(metavar="[VERSION]", help="Otherwise the one in force.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print a version's file, from which the next can be made."""
    async with books_database(settings) as books:
        rulebook = await (
            versions.load(books, version.strip()) if version else rules_in_force(books, public_keys(settings))
        )
    shown = {"version": rulebook.version, "changes": rulebook.changes, "text": rulebook.text}
    report(shown, as_json, rulebook.text.rstrip())


@audited_read(rules_app, "shadow", FINANCE)
async def shadow_rules(
    settings: Settings,
    rules: Candidate,
    since: Annotated[str, typer.Option(metavar="DURATION", help="How far back to start.")] = "24h",
    follow: Annotated[str, typer.Option(metavar="DURATION", help="Go on with new records. Ctrl-C ends it.")] = "0s",
    as_json: AsJson = False,
) -> None:
    """Report how live records would post under a candidate, booking nothing. Exits with 1 if it bars a promotion."""
    since_ms, until = await times.since_ms(settings, since), time.monotonic() + parse_duration_ms(follow) / 1_000
    candidate, keys = await _load_candidate(settings, rules), public_keys(settings)
    async with (
        open_books_and_logs(settings) as (books, logs),
        open_shadow(books, logs, keys, candidate, since_ms) as shadow,
    ):
        await shadow.catch_up()
        stopped = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, stopped.set)
        while time.monotonic() < until and not stopped.is_set():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stopped.wait(), FOLLOW_POLL_S)
            await shadow.catch_up()
    report(found := shadow.report(), as_json, _shadow_text(found))
    if found.faults:
        raise typer.Exit(REFUSED)


@audited_read(rules_app, "propose", FINANCE, needs_case=True)
async def propose(
    settings: Settings, rules: Candidate, reason: Reason = "", actor: As = None, as_json: AsJson = False
) -> None:
    """Replay the last 24 hours under a candidate and, if it passes, propose that it be put in force."""
    candidate = await _load_candidate(settings, rules)
    async with open_executor(settings) as executor:
        proposer = await identity.authenticate_operator(executor.control, actor)
        open_stores, keys = partial(open_books_and_logs, settings), public_keys(settings)
        proposal, found = await promotion.propose(executor, open_stores, keys, proposer, candidate, reason)
    text = f"{_shadow_text(found)}\n{identity.how_to_approve(proposal.id)}"
    report({"version": candidate.version, "proposal": proposal.id, "shadow": found}, as_json, text)


def _read_rule_file(file: Path) -> Rulebook:
    try:
        with file.open(encoding="utf-8") as stream:
            rulebook = parse_rulebook(stream.read(MAX_FILE_CHARS + 1))
        require_complete(rulebook)
    except UnicodeDecodeError:
        fail(f"{file} is not UTF-8 text. Save it as that.", UNUSABLE)
    except Refusal as refusal:
        fail(f"{file}: {refusal}", UNUSABLE if isinstance(refusal.__context__, msgspec.DecodeError) else REFUSED)
    return rulebook


async def _load_candidate(settings: Settings, given: str) -> Rulebook:
    if not (given.strip().startswith("pr_") and given.strip()[3:].isalnum()):
        return _read_rule_file(Path(given))
    async with books_database(settings) as books:
        return await versions.load(books, given.strip())


def _difference_lines(examples: list[ReplayDifference], count: int) -> list[str]:
    return [*map(str, examples), *([f"… and {count - len(examples)} more"] if count > len(examples) else [])]


def _shadow_text(found: ShadowReport) -> str:
    lines = [f"{found.candidate} beside {found.in_force}, which is in force"]
    for name, kind in found.kinds.items():
        lines.append(f"  {name:<22} {kind.changed:>9} of {kind.transactions:<9} differ{' (declared)' * kind.declared}")
        lines += [f"    {kind.example}"] if kind.example else []
    lines += [f"  {each.account} would move by {format_money(each.amount, each.currency)}" for each in found.shifts]
    return "\n".join(
        [*lines, *_difference_lines(found.examples, found.faults), f"Faults that bar a promotion: {found.faults}."]
    )
