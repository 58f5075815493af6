"""Commands that show payment data. In live mode each run is in the audit trail, and is masked unless it has a case."""

import functools
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from gateway.cli import acting, shell
from gateway.cli.shell import Body, command, fail
from gateway.core.clock import real_ms
from gateway.core.errors import Refusal
from gateway.core.settings import Settings
from gateway.operators import elevation
from gateway.operators.masking import Veil
from gateway.operators.operator import Role, authenticate
from gateway.storage.stores import control_database

FINANCE, SUPPORT, PAYMENTS = (Role.FINANCE,), (Role.SUPPORT,), (Role.SUPPORT, Role.FINANCE)

Case = Annotated[str | None, typer.Option("--case", metavar="CASE", help="In live mode, unmask this run for a case.")]
_ADDED = {"actor": acting.As, "case": Case}
_UNASKED = ("settings", "as_json", "actor", "limit", "reason")


def showing(app: typer.Typer, name: str, roles: tuple[Role, ...], *, raw: bool = False) -> Callable[[Body], Body]:
    """In place of `command`. It takes one of `roles` to unmask. What is `raw` cannot be masked, so needs a case."""

    def register(body: Body) -> Body:
        own = inspect.signature(body).parameters

        @functools.wraps(body)
        async def viewed(case: str | None = None, **arguments: Any) -> None:
            actor = arguments["actor"] if "actor" in own else arguments.pop("actor")
            asked = {key: str(value).strip() for key, value in arguments.items() if value and key not in _UNASKED}
            what = f"{body.__module__.rpartition('.')[2]}.{name}"
            await begin(arguments["settings"], actor, case, roles, what, asked)
            if raw:
                require_clear()
            try:
                await body(**arguments)
            except Refusal as refusal:
                refusal.args = (shell.veiled(str(refusal)),)
                raise

        added = [
            inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=shape)
            for key, shape in _ADDED.items()
            if key not in own
        ]
        viewed.__dict__["__signature__"] = inspect.Signature([*own.values(), *added])
        command(app, name)(viewed)
        return body

    return register


async def begin(
    settings: Settings,
    file: Path | None,
    case: str | None,
    roles: tuple[Role, ...],
    what: str,
    asked: Mapping[str, str],
) -> None:
    """Records the read, and has `report` mask what follows unless the operator is elevated."""
    if settings.mode != "live":
        return
    shell.veil.set(Veil())
    if settings.control is None and case is None:  # a host that knows no operators, and so can only be masked
        return
    credential = acting.given_credential(file) if case is None else acting.required_credential(file)
    async with control_database(settings) as control:
        operator = None if credential is None else await authenticate(control, credential)
        may_unmask = operator is not None and bool(set(roles) & set(operator.roles))
        if case is not None and not may_unmask:
            fail(f"To see this unmasked takes the {' or '.join(roles)} role.")
        if case is not None:
            case = elevation.checked_case(case)
        elif operator and may_unmask and (standing := await elevation.current(control, operator.credential, real_ms())):
            case = standing.case
        await elevation.note_read(control, operator, what, next(iter(asked.values()), what), case, asked)
    if case is not None:
        shell.veil.set(None)


def require_clear() -> None:
    if shell.veil.get():
        fail("This cannot be masked. Give --case, or run `tillgate operators elevate` first.")
