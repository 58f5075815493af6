"""`tillgate routing`: policies, drains, and the proof of past decisions."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

import msgspec
import orjson
import typer
from rich.console import Group
from rich.table import Table

from adapters.registry import connected_providers
from gateway.cli import identity, times
from gateway.cli.audited_reads import ROUTING, audited_read, nothing_to_mask, require_unmasked
from gateway.cli.identity import As, Reason, audited_change
from gateway.cli.shell import REFUSED, UNUSABLE, AsJson, fail, group, report
from gateway.cli.times import Since
from gateway.core.clock import iso
from gateway.core.money import format_money
from gateway.core.settings import Settings
from gateway.payments.routing import registry, replay
from gateway.payments.routing.policy import PolicyVersion
from gateway.payments.routing.policy_file import read_policy
from gateway.payments.routing.replay import RoutingDifference, Simulation
from gateway.payments.routing.yaml_tree import MAX_BYTES, PolicyError, not_one_of
from gateway.payments.rules.intents import NO_CURRENCY
from gateway.storage.database import Database
from gateway.storage.stores import control_database, shard_databases

MAX_LISTED_DIFFERENCES = 1_000  # all are counted, and `tillgate audit` lists all

app = group()
routing = group("Choose which provider gets each payment, and prove past choices.", under=app, name="routing")

File = Annotated[Path, typer.Argument(metavar="FILE", help="A policy, in YAML.")]
Provider = Annotated[str, typer.Argument(metavar="PROVIDER", help="A provider in the settings file.")]


def _read(settings: Settings, file: Path) -> PolicyVersion:
    with file.open("rb") as stream:
        try:
            return read_policy(stream.read(MAX_BYTES + 1), connected_providers(settings))
        except PolicyError as error:
            nothing_to_mask()  # it quotes the reader's own file
            fail(f"{file}: {error}", UNUSABLE)


@contextlib.asynccontextmanager
async def _past(settings: Settings, since: str | None) -> AsyncIterator[tuple[Database, list[Database], int]]:
    since_ms = await times.since_ms(settings, since)
    async with control_database(settings) as control, contextlib.AsyncExitStack() as stack:
        shards = [await stack.enter_async_context(shard) for shard in shard_databases(settings)]
        yield control, shards, since_ms


@audited_read(routing, "check", ROUTING)
async def check(settings: Settings, file: File, as_json: AsJson = False) -> None:
    """Check a policy against the providers and the merchants' constraints, and print its id. Stores nothing."""
    version = _read(settings, file)
    async with control_database(settings) as control, control.connection() as connection:
        await registry.check(connection, version, connected_providers(settings))
    report({"policy": version.id}, as_json, f"{version.id} is valid, and gives every payment a provider.")


@audited_read(routing, "propose", ROUTING)
async def propose(
    settings: Settings, file: File, reason: Reason = "", actor: As = None, as_json: AsJson = False
) -> None:
    """Store a policy, and propose that it become the active one."""
    version = _read(settings, file)
    async with control_database(settings) as control:
        proposer = await identity.authenticate_operator(control, actor)
        proposal = await registry.propose(control, proposer, version, connected_providers(settings), reason)
    text = f"Stored {version.id}.\n{identity.how_to_approve(proposal.id)}"
    report({"policy": version.id, "proposal": proposal.id}, as_json, text)


@audited_read(routing, "show", ROUTING)
async def show(
    settings: Settings,
    policy: Annotated[str | None, typer.Argument(metavar="[POLICY]", help="An id. Otherwise the active one.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print a stored policy, as a file that can be edited and proposed."""
    async with control_database(settings) as control, control.connection() as connection:
        now = await registry.read_active(connection, connected_providers(settings))
        version = await registry.find(connection, policy.strip()) if policy else now.version
    if "acct_" in version.body:  # weights and prices are settings, but merchants are not
        require_unmasked()
    nothing_to_mask()
    active, drained = version.id == now.version.id, sorted(now.drained)
    heading = f"# {version.id}{', active' * active}" + (f"\n# Drained now: {', '.join(drained)}" if drained else "")
    text = msgspec.yaml.encode(orjson.loads(version.body)).decode().rstrip()
    shown = {"id": version.id, "active": active, "drained": drained, "policy": msgspec.Raw(version.body)}
    report(shown, as_json, f"{heading}\n{text}")


@audited_read(routing, "list", ROUTING, unmasked="stored activated drained description")
async def list_policies(settings: Settings, as_json: AsJson = False) -> None:
    """List the stored policies, and the providers that are drained."""
    async with control_database(settings) as control, control.connection() as connection:
        now = await registry.read_active(connection, connected_providers(settings))
        found = await registry.list_policies(connection)
    rows = []
    table = Table("id", "", "stored", "description", box=None)
    table.columns[0].no_wrap = True
    for each in found:
        active, stored = each.id == now.version.id, iso(each.stored_ms)
        times = {"stored": stored, "activated": each.activated_ms and iso(each.activated_ms)}
        rows.append({"id": each.id, "active": active, "description": each.description, **times})
        table.add_row(each.id, "active" * active, stored[:10], each.description)
    drained = sorted(now.drained)
    report({"policies": rows, "drained": drained}, as_json, Group(table, f"Drained: {', '.join(drained) or 'none'}"))


@audited_change(routing, "drain")
@identity.copies_changes
async def drain(
    settings: Settings, provider: Provider, reason: Reason = "", actor: As = None, as_json: AsJson = False
) -> None:
    """Take a provider's weight to 0 in every rule, within five seconds. Its captures and refunds go on."""
    await _set_drained(settings, provider, reason, actor, as_json, drained=True)


@audited_change(routing, "undrain")
@identity.copies_changes
async def undrain(
    settings: Settings, provider: Provider, reason: Reason = "", actor: As = None, as_json: AsJson = False
) -> None:
    """Give a provider back the weights that the policy gives it."""
    await _set_drained(settings, provider, reason, actor, as_json, drained=False)


async def _set_drained(
    settings: Settings, provider: str, reason: str, actor: Path | None, as_json: bool, *, drained: bool
) -> None:
    provider, providers = provider.strip().lower(), connected_providers(settings)
    async with control_database(settings) as control:
        async with control.connection() as connection:
            before = (await registry.read_active(connection, providers)).drained
        if provider not in providers and provider not in before:
            fail(not_one_of(provider, list(providers), "a provider in the settings"), UNUSABLE)
        operator = await identity.authenticate_operator(control, actor)
        changed = await registry.set_drained(control, operator, provider, reason, drained=drained)
    text = f"{provider} {'is now' if changed else 'was already'} {'drained' if drained else 'in service'}."
    left = {each.capabilities.rail for name, each in providers.items() if name != provider and name not in before}
    if drained and provider in providers and (rail := providers[provider].capabilities.rail) not in left:
        text += f" No {rail} provider is left, so every {rail} payment will be declined."
    report({"provider": provider, "drained": drained, "changed": changed}, as_json, text)


@audited_read(routing, "replay", ROUTING)
async def replay_decisions(settings: Settings, since: Since = None, as_json: AsJson = False) -> None:
    """Make every stored decision again from its stored inputs. Exits with 1 on any difference."""
    attempts = different = 0
    listed: list[RoutingDifference] = []
    async with _past(settings, since) as (control, shards, since_ms):
        async for difference in replay.Replayer(control).replay(shards, since_ms):
            attempts += 1
            if difference is not None and (different := different + 1) <= MAX_LISTED_DIFFERENCES:
                listed.append(difference)
    lines = [f"{each.attempt} of {each.intent}: {each.problem}" for each in listed]
    lines.append(f"Reproduced {attempts - different} of {attempts} decisions.")
    report({"attempts": attempts, "different": different, "differences": listed}, as_json, "\n".join(lines))
    if different:
        raise typer.Exit(REFUSED)


@audited_read(routing, "simulate", ROUTING)
async def simulate(
    settings: Settings,
    policy: Annotated[str, typer.Argument(metavar="POLICY", help="A file, or the id of a stored policy.")],
    since: Since = None,
    as_json: AsJson = False,
) -> None:
    """Show how a policy would have routed past attempts. Changes nothing."""
    async with _past(settings, since) as (control, shards, since_ms):
        if policy.startswith("pol_") and "." not in policy:
            async with control.connection() as connection:
                version = await registry.find(connection, policy)
        else:
            version = _read(settings, Path(policy))
        result = await replay.simulate(version, shards, since_ms)
    report(result, as_json, _simulation_text(result))


def _simulation_text(result: Simulation) -> Group:
    flows = Table("went to", "would go to", "attempts", "amount", box=None)
    for flow in result.flows:
        amount = "cards saved" if flow.currency == NO_CURRENCY else format_money(flow.amount, flow.currency)
        flows.add_row(flow.went_to, flow.would_go_to, str(flow.attempts), amount)
    rules = Table("rule", "attempts", box=None)
    for name, count in result.rules.items():
        rules.add_row(name, str(count))
    costs = [
        f"At its prices, cost goes from {format_money(cost, name)} to {format_money(result.cost_after[name], name)}."
        for name, cost in result.cost_before.items()
    ]
    verdict = f"Of {result.attempts} first attempts, {result.policy} would have moved {result.moved}"
    return Group(flows, "", rules, "", f"{verdict}, and had no provider for {result.unrouted}.", *costs)
