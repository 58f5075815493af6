"""The commands that set up an installation on the operator's servers: `init`, `migrate`, `keys` and `config`."""

from typing import Annotated

import typer
from rich.console import Console

from gateway.cli import identity
from gateway.cli.config_check import reachability_problems, static_problems
from gateway.cli.identity import As, audited_change
from gateway.cli.roles import role_keys
from gateway.cli.shell import REFUSED, AsJson, command, config_path, group, report
from gateway.core.settings import Settings, SettingsError
from gateway.keys import create_keys
from gateway.operators.notary import Notary
from gateway.operators.operator import OperatorRole
from gateway.storage.provision import StoreSchemas, initialise, migrate_all
from gateway.storage.stores import configured_stores

app = group()
keys_app = group("Encryption keys.", under=app, name="keys")
config_app = group("The settings file.", under=app, name="config")
_PREPARE_HELP = "Only make the keys, so that they can be copied to the other HSMs first."
_ADMIN_HELP = "A PostgreSQL login that can create roles and databases. Give one for each server."


@command(app, "init")
async def init(
    settings: Settings,
    admin_url: Annotated[list[str], typer.Option(envvar="TILLGATE_ADMIN_URL", metavar="URL", help=_ADMIN_HELP)],
    as_json: AsJson = False,
) -> None:
    """Create the roles, databases, tables and keys that are missing."""
    applied = await initialise(_stores(settings), admin_url)
    keys = create_role_keys(settings)
    report({"migrations": applied, "keys": keys}, as_json, "\n".join([*_migration_lines(applied), *_key_lines(keys)]))


@command(app, "migrate")
async def migrate(settings: Settings, as_json: AsJson = False) -> None:
    """Bring every store's tables up to this version."""
    applied = await migrate_all(_stores(settings))
    report({"migrations": applied}, as_json, "\n".join(_migration_lines(applied)))


@command(keys_app, "init")
def keys_init(settings: Settings, as_json: AsJson = False) -> None:
    """Create the keys that are missing. No key is ever replaced."""
    if not (keys := create_role_keys(settings)):
        raise SettingsError("The settings file has no section with keys, such as [api] or [cde].")
    report({"keys": keys}, as_json, "\n".join(_key_lines(keys)))


@audited_change(keys_app, "rotate")
async def keys_rotate(
    settings: Settings,
    only_prepare: Annotated[bool, typer.Option("--prepare", help=_PREPARE_HELP)] = False,
    actor: As = None,
    as_json: AsJson = False,
) -> None:
    """Seal the vault again under new keys, while payments go on. Run it again to finish one that was cut short."""
    from cde_proxy.key_rotation import Rotation, prepare, rotate

    await identity.record_action(settings, actor, OperatorRole.ADMIN, "keys.rotate", "vault", {"prepare": only_prepare})
    if only_prepare:
        generation = await prepare(settings)
        report(Rotation(generation), as_json, f"The keys of generation {generation} exist, and are not in use.")
        return
    with Console(stderr=True).status("Sealing again") as status:
        done = await rotate(settings, lambda count: status.update(f"Sealed again: {count:,}"))
    lines = [f"Generation {done.generation} is in use. Values sealed again: {done.resealed:,}."]
    report(done, as_json, "\n".join(lines + [f"No key opens the value of {name}." for name in done.unreadable]))
    if done.unreadable:
        raise typer.Exit(REFUSED)


@command(config_app, "check")
async def config_check(settings: Settings, as_json: AsJson = False) -> None:
    """List every problem with the settings and with the servers that they name."""
    problems = static_problems(settings) + await reachability_problems(settings)
    report({"problems": problems}, as_json, "\n".join(problems) or f"{config_path()} has no problems.")
    if problems:
        raise typer.Exit(REFUSED)


def create_role_keys(settings: Settings) -> dict[str, list[str]]:
    """Makes each role's missing keys, and returns the labels of those made."""
    made = {role: create_keys(keys, settings.mode, labels) for role, keys, labels in role_keys(settings)}
    if "approvals" in made:
        Notary(settings).publish()
    return made


def _stores(settings: Settings) -> StoreSchemas:
    if not (stores := configured_stores(settings)):
        raise SettingsError("The settings file names no store. Add [control], [[shards]], [vault] or [books].")
    return stores


def _migration_lines(applied: dict[str, list[str]]) -> list[str]:
    return [f"{store}: " + (f"applied {', '.join(new)}" if new else "up to date") for store, new in applied.items()]


def _key_lines(keys: dict[str, list[str]]) -> list[str]:
    return [f"{role} keys: " + (f"made {', '.join(new)}" if new else "all present") for role, new in keys.items()]
