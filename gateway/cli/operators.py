"""`tillgate operators`: who the operators are, their roles and their credentials."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

from gateway.cli import audit_trail, identity
from gateway.cli.arguments import as_usage_error
from gateway.cli.audited_reads import NOTHING_MASKED, audited_read
from gateway.cli.identity import As, Reason, audited_change
from gateway.cli.shell import UNUSABLE, AsJson, command, fail, group, report
from gateway.core.clock import iso, real_ms
from gateway.core.errors import Refusal, Unavailable, Uncertain
from gateway.core.settings import Settings, SettingsError, required
from gateway.operators import passkeys, roster
from gateway.operators.notary import Notary
from gateway.operators.operator import OperatorRole, new_secret, parse_name, parse_roles
from gateway.operators.proposals import Proposal
from gateway.storage.stores import control_database

MAX_CODES_BYTES = 1_024

app = group()
operators = group("The people who run this installation, and what they have done.", under=app, name="operators")
operators.add_typer(audit_trail.app)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The operator's name.")]
Roles = Annotated[list[str], typer.Option("--role", metavar="ROLE", help=f"Repeatable: {', '.join(OperatorRole)}.")]
Out = Annotated[Path, typer.Option("--out", metavar="FILE", help="A new file for the credential.")]


def _name(given: str) -> str:
    with as_usage_error():
        return parse_name(given)


def _roles(given: list[str]) -> tuple[str, ...]:
    with as_usage_error():
        return parse_roles(given)


@contextlib.contextmanager
def _new_credential(out: Path) -> Iterator[str]:
    """It is on disk before it works, so that no failure leaves an operator whose credential nobody has."""
    credential = new_secret("operator")
    with open(out, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        file.write(f"{credential}\n")
    try:
        yield credential
    except (Refusal, SettingsError, Unavailable) as error:
        if not isinstance(error, Uncertain):
            out.unlink()
        raise


def _report_credential(name: str, out: Path, as_json: bool) -> None:
    text = f"The credential of {name} is in {out}. Only its hash is kept here. Use it with --as {out}"
    report({"name": name, "file": str(out)}, as_json, text)


def _report_proposal(proposal: Proposal, name: str, code: str, as_json: bool) -> None:
    text = (
        f"{identity.how_to_approve(proposal.id)}\n"
        f"Give this code to {name} yourself, and never by way of the approver:\n  {code}\n"
        f"With it and the approver's, {name} runs: tillgate operators enrol --out FILE"
    )
    report({"proposal": proposal.id, "code": code}, as_json, text)


@audited_change(operators, "init")
@identity.copies_changes
async def init(settings: Settings, name: Name, out: Out, as_json: AsJson = False) -> None:
    """Become one of the first two operators, with every role. It works twice in an installation's life."""
    name = _name(name)
    async with control_database(settings) as control:
        with _new_credential(out) as credential:
            await roster.add_founder(control, Notary(settings), name, credential)
    _report_credential(name, out, as_json)


@audited_change(operators, "add")
async def add(
    settings: Settings, name: Name, roles: Roles, reason: Reason = "", actor: As = None, as_json: AsJson = False
) -> None:
    """Propose a new operator."""
    name, held = _name(name), _roles(roles)
    async with control_database(settings) as control:
        proposal, code = await roster.propose_adding(
            control, Notary(settings), await identity.authenticate_operator(control, actor), name, held, reason
        )
    _report_proposal(proposal, name, code, as_json)


@audited_change(operators, "reset")
async def reset(settings: Settings, name: Name, reason: Reason = "", actor: As = None, as_json: AsJson = False) -> None:
    """Propose a new credential for an operator whose own is lost or revoked."""
    name = _name(name)
    async with control_database(settings) as control:
        proposal, code = await roster.propose_reset(
            control, Notary(settings), await identity.authenticate_operator(control, actor), name, reason
        )
    _report_proposal(proposal, name, code, as_json)


@audited_change(operators, "set-roles")
async def set_roles(
    settings: Settings, name: Name, roles: Roles, reason: Reason = "", actor: As = None, as_json: AsJson = False
) -> None:
    """Propose that an operator have just these roles."""
    name, held = _name(name), _roles(roles)
    async with control_database(settings) as control:
        proposal = await roster.propose_roles(
            control, Notary(settings), await identity.authenticate_operator(control, actor), name, held, reason
        )
    report({"proposal": proposal.id}, as_json, identity.how_to_approve(proposal.id))


@audited_change(operators, "enrol")
@identity.copies_changes
async def enrol(settings: Settings, out: Out, as_json: AsJson = False) -> None:
    """Trade the proposer's and the approver's codes for a credential. It asks for them, or reads standard input."""
    if sys.stdin.isatty():
        codes = [
            typer.prompt(f"The {who}'s code", hide_input=True, err=True).strip() for who in ("proposer", "approver")
        ]
    else:
        codes = sys.stdin.buffer.read(MAX_CODES_BYTES).decode("utf-8-sig", "replace").split()
    if len(codes) != 2:
        fail("Standard input must hold two codes, the proposer's and the approver's.", UNUSABLE)
    async with control_database(settings) as control:
        with _new_credential(out) as credential:
            name = await roster.enrol(control, Notary(settings), codes, credential)
    _report_credential(name, out, as_json)


@audited_change(operators, "rotate")
@identity.copies_changes
async def rotate(settings: Settings, out: Out, actor: As = None, as_json: AsJson = False) -> None:
    """Replace your own credential. The old one stops working at once."""
    async with control_database(settings) as control:
        operator = await identity.authenticate_operator(control, actor)
        with _new_credential(out) as credential:
            await roster.rotate(control, Notary(settings), operator, credential)
    _report_credential(operator.name, out, as_json)


@audited_change(operators, "revoke")
@identity.copies_changes
async def revoke(
    settings: Settings, name: Name, reason: Reason = "", actor: As = None, as_json: AsJson = False
) -> None:
    """Stop an operator's credential at once, and reject their pending proposals. Giving another takes two admins."""
    name = _name(name)
    async with control_database(settings) as control:
        await roster.revoke(control, await identity.authenticate_operator(control, actor), name, reason)
    report({"name": name, "status": "locked"}, as_json, f"{name} has no credential now. See `operators reset`.")


@audited_change(operators, "remove")
@identity.copies_changes
async def remove(
    settings: Settings, name: Name, reason: Reason = "", actor: As = None, as_json: AsJson = False
) -> None:
    """Remove an operator for good."""
    name = _name(name)
    async with control_database(settings) as control:
        await roster.remove(control, await identity.authenticate_operator(control, actor), name, reason)
    report({"name": name, "status": "removed"}, as_json, f"Removed {name}.")


@audited_read(operators, "list", NOTHING_MASKED)
async def list_operators(settings: Settings, as_json: AsJson = False) -> None:
    """List the operators, past and present."""
    async with control_database(settings) as control, control.connection() as connection:
        members = await roster.list_members(connection)
    table = Table("name", "status", "roles", box=None)
    for member in members:
        table.add_row(member.name, member.status, ", ".join(member.roles))
    report({"operators": members}, as_json, table if members else "None yet. See `tillgate operators init`.")


@command(operators, "whoami")
async def whoami(settings: Settings, actor: As = None, as_json: AsJson = False) -> None:
    """Say whose credential this is."""
    async with control_database(settings) as control:
        operator = await identity.authenticate_operator(control, actor)
    report({"name": operator.name, "roles": operator.roles}, as_json, f"{operator.name}: {', '.join(operator.roles)}")


@audited_change(operators, "link")
async def link(settings: Settings, actor: As = None, as_json: AsJson = False) -> None:
    """Print a link that enrols one passkey for the console, in your own name. It lasts 15 minutes."""
    public_url, expires_ms = required(settings.console, "console").public_url, real_ms() + passkeys.LINK_LIFETIME_MS
    async with control_database(settings) as control:
        operator = await identity.authenticate_operator(control, actor)
        url = await passkeys.issue_link(control, Notary(settings), operator, public_url, expires_ms)
    text = f"Open this yourself. Whoever opens it first can sign in as {operator.name}.\n{url}"
    report({"name": operator.name, "link": url, "expires": iso(expires_ms)}, as_json, text)
