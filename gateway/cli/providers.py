"""`tillgate providers`: putting a provider's secrets in the vault."""

import sys
from typing import Annotated

import msgspec
import orjson
import typer

from adapters.registry import connected_providers
from gateway.cli import identity
from gateway.cli.identity import As, audited_change
from gateway.cli.shell import UNUSABLE, AsJson, fail, group, report
from gateway.core.settings import Settings, SettingsError
from gateway.operators.operator import OperatorRole

MAX_CREDENTIALS_BYTES = 64 * 1024  # a private key in PEM is under 4 kB

app = group()
providers_app = group("Accounts at providers.", under=app, name="providers")
credentials_app = group("Providers' secrets, which only the CDE holds.", under=providers_app, name="credentials")


@audited_change(credentials_app, "set")
async def credentials_set(
    settings: Settings,
    name: Annotated[str, typer.Argument(metavar="NAME", help="A provider in the settings file.")],
    actor: As = None,
    as_json: AsJson = False,
) -> None:
    """Store a provider's secrets in the vault. It asks for them, or reads a JSON object from standard input."""
    from cde_proxy.credentials import set_credentials

    providers = connected_providers(settings)
    if name not in providers:
        raise SettingsError(f"The settings have no [providers.{name}]. They have: {', '.join(providers) or 'none'}.")
    fields = providers[name].capabilities.credentials
    secrets = _ask_secrets(fields) if sys.stdin.isatty() else _read_secrets(fields)
    await identity.record_action(settings, actor, OperatorRole.ADMIN, "provider.credentials", name, {"fields": fields})
    await set_credentials(settings, name, secrets)
    report({"provider": name, "credentials": fields}, as_json, f"Stored {', '.join(fields)} for {name}.")


def _ask_secrets(fields: tuple[str, ...]) -> dict[str, str]:
    return {field: typer.prompt(field, hide_input=True, err=True).strip() for field in fields}


def _read_secrets(fields: tuple[str, ...]) -> dict[str, str]:
    shape = orjson.dumps(dict.fromkeys(fields, "...")).decode()
    if len(given := sys.stdin.buffer.read(MAX_CREDENTIALS_BYTES + 1)) > MAX_CREDENTIALS_BYTES:
        fail(f"Standard input is longer than {MAX_CREDENTIALS_BYTES} bytes. It should be {shape}.", UNUSABLE)
    try:
        secrets = msgspec.json.decode(given.decode("utf-8-sig"), type=dict[str, str])
    except (msgspec.DecodeError, UnicodeDecodeError):
        secrets = {}
    if secrets.keys() != set(fields) or not all(value.strip() for value in secrets.values()):
        fail(f"Standard input must be a JSON object with just these fields, none empty: {shape}", UNUSABLE)
    return {field: value.strip() for field, value in secrets.items()}
