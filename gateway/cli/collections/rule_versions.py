"""`tillgate collections rules`: the rule versions by which accounts are allocated."""

from typing import Annotated

import typer

from gateway.cli import identity, times
from gateway.cli.audited_reads import NOTHING_MASKED, audited_read
from gateway.cli.identity import As, audited_change
from gateway.cli.shell import UNUSABLE, AsJson, fail, group, report
from gateway.collections.segmentation import rule_versions, sweep
from gateway.collections.segmentation.model import SCHEMAS, RuleVersion
from gateway.collections.segmentation.rule_versions import PublishedVersion
from gateway.collections.segmentation.sweep import SegmentMove
from gateway.collections.segmentation.writer import SegmentationWriter
from gateway.core.settings import Settings
from gateway.operators.operator import OperatorRole
from gateway.storage.stores import collections_database

app = group()
rules_app = group("The versions of the rules by which accounts are allocated.", under=app, name="rules")

Version = Annotated[str, typer.Argument(metavar="VERSION", help="Its number, as 1.1.")]
_LATE_HELP = "L: the months in arrears from which an account is LATE."


def move_lines(moves: list[SegmentMove]) -> list[str]:
    return [f"  {move.source} -> {move.target}: {move.count}" for move in moves]


def _line(each: PublishedVersion) -> str:
    state = f"active, sweep {each.sweep}" if each.active else "retired" if each.sweep else "never activated"
    return f"{each.version}  L = {each.late_months}  schemas {', '.join(each.accepted_schema_versions)}  {state}"


@audited_read(rules_app, "list", NOTHING_MASKED)
async def list_versions(settings: Settings, as_json: AsJson = False) -> None:
    """List the rule versions, and say which is active."""
    async with collections_database(settings) as database:
        found = await rule_versions.list_published(database)
    report({"versions": found}, as_json, "\n".join(map(_line, found)))


@audited_change(rules_app, "publish")
async def publish(
    settings: Settings,
    version: Version,
    late: Annotated[int, typer.Option("--late", metavar="L", help=_LATE_HELP)],
    schema: Annotated[
        list[str] | None, typer.Option(metavar="VERSION", help="A schema version that it accepts. By default, all.")
    ] = None,
    actor: As = None,
    as_json: AsJson = False,
) -> None:
    """Store a rule version, which can never be changed. It has no effect until it is activated."""
    rule_versions.require_publishable(rules := RuleVersion(version, late, tuple(sorted(set(schema or SCHEMAS)))))
    await identity.record_action(settings, actor, OperatorRole.ADMIN, "collections.publish", version, {"L": late})
    async with collections_database(settings) as database:
        await rule_versions.publish(database, rules)
        found = await rule_versions.describe(database, version)
    report(found, as_json, _line(found))


@audited_read(rules_app, "dry-run", NOTHING_MASKED)
async def dry_run(
    settings: Settings,
    version: Annotated[str | None, typer.Argument(metavar="[VERSION]", help="A published one.")] = None,
    late: Annotated[int | None, typer.Option("--late", metavar="L", help="Try this L without publishing it.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say how many accounts a rule version would move, and where. Nothing is changed."""
    async with collections_database(settings, bulk=True) as database:
        if version is not None and late is None:
            rules = await rule_versions.read_rules(database, version)
        elif version is None and late is not None:
            rules = RuleVersion(f"L={late}", late, tuple(SCHEMAS))
        else:
            fail("Give either a published VERSION or --late.", UNUSABLE)
        found = await sweep.dry_run(database, rules)
    total = f"{rules.version} would move {found.moved} of {found.accounts} accounts. {found.held} would stay Held."
    report(found, as_json, "\n".join([total, *move_lines(found.moves)]))


@audited_change(rules_app, "activate")
async def activate(settings: Settings, version: Version, actor: As = None, as_json: AsJson = False) -> None:
    """Decide by this version from now on. The collections role then sweeps the accounts."""
    clock = await times.clock(settings)
    async with collections_database(settings) as database:
        rules = await rule_versions.read_rules(database, version)
        await identity.record_action(
            settings, actor, OperatorRole.ADMIN, "collections.rules", version, {"L": rules.late_months}
        )
        await rule_versions.activate(SegmentationWriter(database, clock), version)
        found = await rule_versions.describe(database, version)
    report(found, as_json, _line(found))
