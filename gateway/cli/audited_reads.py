"""Registers commands that read a store. In live mode each run is audited, and is masked unless it has a case."""

import functools
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from gateway.cli import identity, shell
from gateway.cli.shell import Body, fail
from gateway.core.clock import real_ms
from gateway.core.errors import Refusal
from gateway.core.settings import Settings
from gateway.operators import elevation
from gateway.operators.masking import Masker
from gateway.operators.operator import OperatorRole
from gateway.storage.stores import control_database

Roles = tuple[OperatorRole, ...]

# Who may unmask a command's report. Any one of the roles will do.
ADMIN, FINANCE, MERCHANTS = (OperatorRole.ADMIN,), (OperatorRole.FINANCE,), (OperatorRole.MERCHANTS,)
ROUTING, SUPPORT, PAYMENTS = (
    (OperatorRole.ROUTING,),
    (OperatorRole.SUPPORT,),
    (OperatorRole.SUPPORT, OperatorRole.FINANCE),
)
NOTHING_MASKED: Roles = ()  # it has only counts, times, states and our own settings, so there is nothing to mask

Case = Annotated[str | None, typer.Option("--case", metavar="CASE", help="In live mode, unmask this run for a case.")]
_NOT_RECORDED = ("settings", "as_json", "actor", "limit", "reason")


def audited_read(
    app: typer.Typer, name: str, roles: Roles, *, unmasked: str = "", needs_case: bool = False
) -> Callable[[Body], Body]:
    """Use it in place of `command`. `unmasked` names further fields of the report to show, separated by spaces.

    `needs_case` is for raw data, which cannot be masked, and for acting on money, which nobody may do while it is
    masked.
    """

    def register(body: Body) -> Body:
        own = inspect.signature(body).parameters

        @functools.wraps(body)
        async def audited(context: typer.Context, case: str | None = None, **arguments: Any) -> None:
            actor = arguments["actor"] if "actor" in own else arguments.pop("actor")
            asked = {key: str(value).strip() for key, value in arguments.items() if value and key not in _NOT_RECORDED}
            what = ".".join(context.command_path.split()[1:])
            await _record_read(arguments["settings"], actor, case, roles, Masker(unmasked.split()), what, asked)
            if needs_case:
                require_unmasked()
            try:
                await body(**arguments)
            except Refusal as refusal:
                refusal.args = (shell.mask_text(str(refusal)),)
                raise

        options = {"context": typer.Context, "actor": identity.As} | ({"case": Case} if roles else {})
        added = [
            inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=shape)
            for key, shape in options.items()
            if key not in own
        ]
        audited.__dict__["__signature__"] = inspect.Signature([*own.values(), *added])
        identity.audited_change(app, name)(audited)
        return body

    return register


async def _record_read(
    settings: Settings,
    file: Path | None,
    case: str | None,
    roles: Roles,
    masker: Masker,
    report: str,
    arguments: Mapping[str, str],
) -> None:
    """Records the read, and has `report` mask what follows unless the operator is elevated."""
    if settings.mode != "live":
        return
    credential = identity.given_credential(file) if case is None else identity.required_credential(file)
    async with control_database(settings) as control:
        operator = None if credential is None else await identity.authenticate_operator(control, file)
        may_unmask = operator is not None and bool(set(roles) & set(operator.roles))
        if case is not None and not may_unmask:
            fail(f"To see this unmasked takes the {' or '.join(roles)} role.")
        if case is not None:
            case = elevation.clean_case(case)
        elif (
            operator
            and may_unmask
            and (elevated := await elevation.current_elevation(control, operator.credential, real_ms()))
        ):
            case = elevated.case
        await elevation.record_read(control, operator, report, next(iter(arguments.values()), report), case, arguments)
    if roles and case is None:
        shell.active_masker.set(masker)


def require_unmasked() -> None:
    if shell.active_masker.get():
        fail("This cannot be masked. Give --case, or run `tillgate operators elevate` first.")


def nothing_to_mask() -> None:
    """For a command that has found that what it is about to print is not payment data."""
    shell.active_masker.set(None)
