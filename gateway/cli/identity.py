"""Authenticates the operator who runs a command, and writes the command's entry in the audit trail."""

import functools
import os
import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from gateway.backoffice.recovery import lost_changes
from gateway.cli.shell import UNUSABLE, Body, command, config_path, fail, report
from gateway.core.errors import Unavailable
from gateway.core.settings import Settings
from gateway.core.settings_file import load_settings
from gateway.merchants.onboarding import AuditHook
from gateway.operators import audit_trail
from gateway.operators.operator import Operator, OperatorRole, authenticate
from gateway.storage.database import Database
from gateway.storage.restores.detection import detect_restores
from gateway.storage.stores import control_database

CREDENTIAL_VARIABLE = "TILLGATE_OPERATOR"
FILE_VARIABLE = "TILLGATE_OPERATOR_FILE"
MAX_CREDENTIAL_BYTES = 1_024

_AS_HELP = f"A file with your operator credential. Otherwise ${CREDENTIAL_VARIABLE}, or the file at ${FILE_VARIABLE}."
As = Annotated[Path | None, typer.Option("--as", metavar="FILE", help=_AS_HELP)]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why, for the audit trail.")]

AUDITED_COMMANDS: set[tuple[str, str]] = set()  # each command that leaves an entry, by its function's module and name
_checked: ContextVar[bool] = ContextVar("checked", default=False)  # for a restore, by this command


def audited_change(app: typer.Typer, name: str) -> Callable[[Body], Body]:
    """Use it in place of `command`, for a change that writes its own entry and prints only what was given or created.

    A command that prints anything else from a store takes `audited_reads.audited_read`.
    """

    def register(body: Body) -> Body:
        AUDITED_COMMANDS.add((body.__module__, body.__name__))
        return command(app, name)(body)

    return register


def copies_changes(body: Body) -> Body:
    """For a command whose change to the control store a restore must not undo. It is copied at once."""

    @functools.wraps(body)
    async def copying(**arguments: Any) -> None:
        await check_for_restore()
        await body(**arguments)
        try:
            await lost_changes.copy_now(arguments["settings"])
        except Unavailable as fault:
            print(f"tillgate: This is done, but {fault}. The scheduler will copy it.", file=sys.stderr)

    return cast(Body, copying)


async def check_for_restore() -> None:
    """Closes the control store if it was restored, and revokes again the rights that this brought back."""
    if not _checked.get():
        _checked.set(True)
        if "control" in (await detect_restores(settings := load_settings(config_path()))).closed:
            await lost_changes.reapply_if_closed(settings)


def given_credential(file: Path | None) -> str | None:
    if file is None:
        credential, named = os.environ.get(CREDENTIAL_VARIABLE, "").strip(), os.environ.get(FILE_VARIABLE)
        if credential and named:
            fail(f"Both ${CREDENTIAL_VARIABLE} and ${FILE_VARIABLE} are set. Unset one.", UNUSABLE)
        if not named:
            return credential or None
        file = Path(named)
    if file.name.startswith("operator_secret_"):
        fail(f"That is a credential where a file's name belongs. Put it in ${CREDENTIAL_VARIABLE}.", UNUSABLE)
    with file.expanduser().open("rb") as stream:
        return stream.read(MAX_CREDENTIAL_BYTES).decode("utf-8-sig", "replace").strip()


def required_credential(file: Path | None) -> str:
    if (credential := given_credential(file)) is None:
        fail(f"This needs an operator's credential. Give --as FILE, or set ${CREDENTIAL_VARIABLE}.")
    return credential


async def authenticate_operator(control: Database, file: Path | None) -> Operator:
    credential = required_credential(file)
    await check_for_restore()
    return await authenticate(control, credential)


async def optional_operator(settings: Settings, control: Database, file: Path | None) -> Operator | None:
    """For a change that a sandbox allows with no credential. One that is given must still be valid."""
    credential = given_credential(file) if settings.mode == "sandbox" else required_credential(file)
    await check_for_restore()
    return None if credential is None else await authenticate(control, credential)


async def audit_hook(settings: Settings, control: Database, file: Path | None, role: OperatorRole) -> AuditHook:
    actor = await optional_operator(settings, control, file)
    if actor is not None:
        actor.require(role)
    return functools.partial(audit_trail.record, actor)


async def record_action(
    settings: Settings, file: Path | None, role: OperatorRole, action: str, subject: str, detail: Mapping[str, object]
) -> None:
    """For a change to another store, which cannot commit with its entry. The entry comes first, so none is missing."""
    if settings.control is None and settings.mode == "sandbox":  # as on a host that runs only collections
        return
    async with control_database(settings) as control:
        audit = await audit_hook(settings, control, file, role)
        async with control.connection() as connection:
            await audit(connection, action, subject, detail)


def report_proposal(proposal_id: str, as_json: bool, description: str, **more: object) -> None:
    value = {"proposal": proposal_id, "description": description, **more}
    report(value, as_json, f"{description}\n{how_to_approve(proposal_id)}")


def how_to_approve(proposal_id: str) -> str:
    return f"Proposed. Another operator with the same role runs: tillgate proposals approve {proposal_id}"
