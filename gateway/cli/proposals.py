"""`tillgate proposals`: changes that wait for a second operator."""

from typing import Annotated

import msgspec
import typer
from rich.table import Table

from gateway.backoffice import operator_actions
from gateway.cli import audited_reads, identity
from gateway.cli.audited_reads import FINANCE, audited_read
from gateway.cli.identity import As, Reason
from gateway.cli.shell import AsJson, group, report
from gateway.core.clock import iso
from gateway.core.ids import created_ms
from gateway.core.settings import Settings
from gateway.operators import proposals
from gateway.operators.proposals import Proposal
from gateway.storage.stores import books_database, control_database

app = group()
commands = group("Changes that one operator has proposed and another must approve.", under=app, name="proposals")

ProposalId = Annotated[str, typer.Argument(metavar="PROPOSAL", parser=str.strip, help="The proposal's id.")]


def _mask_only_money(proposal: Proposal) -> None:
    if not operator_actions.concerns_money(proposal):
        audited_reads.nothing_to_mask()


def _described(proposal: Proposal) -> dict[str, object]:
    return {
        **{name: getattr(proposal, name) for name in ("id", "kind", "status", "role", "proposer", "reason", "digest")},
        "content": msgspec.Raw(proposal.content),
        "proposed": iso(created_ms(proposal.id)),
        "expires": iso(proposal.expires_ms),
        "decided_by": proposal.decided_by,
        "decided": proposal.decided_ms and iso(proposal.decided_ms),
    }


@audited_read(commands, "list", FINANCE)
async def list_proposals(
    settings: Settings,
    everything: Annotated[bool, typer.Option("--all", help="Those that are decided or expired, too.")] = False,
    as_json: AsJson = False,
) -> None:
    """List those that wait for an approver."""
    async with control_database(settings, bulk=True) as control:
        found = await proposals.list_proposals(control, pending_only=not everything)
    table = Table("id", "kind", "status", "proposer", "reason", box=None)
    table.columns[0].no_wrap = True
    for each in found:
        table.add_row(each.id, each.kind, each.status, each.proposer, each.reason)
    report({"proposals": [_described(each) for each in found]}, as_json, table if found else "None.")


@audited_read(commands, "show", FINANCE)
async def show(settings: Settings, proposal_id: ProposalId, as_json: AsJson = False) -> None:
    """Show exactly what an approval would cover."""
    async with control_database(settings) as control, control.connection() as connection:
        proposal = await proposals.find(connection, proposal_id)
    _mask_only_money(proposal)
    kind, described = proposals.verified_kind(proposal, operator_actions.proposal_kinds(settings)), _described(proposal)
    if proposal.status == "approved" and kind.execute is proposals.defer_effect:
        async with books_database(settings) as books:
            described["effect"] = await operator_actions.describe_effect(books, proposal)
    lines = [f"{name:<11} {value}" for name, value in described.items() if value and name != "content"]
    words = kind.describe(proposal) if kind.describe else msgspec.json.format(proposal.content)
    report(described | {"description": words}, as_json, "\n".join([*lines, "", words]))


@audited_read(commands, "approve", FINANCE)
@identity.copies_changes
async def approve(settings: Settings, proposal_id: ProposalId, actor: As = None, as_json: AsJson = False) -> None:
    """Approve another operator's proposal, which carries it out."""
    async with control_database(settings) as control:
        approver = await identity.authenticate_operator(control, actor)
        async with control.connection() as connection:
            proposal = await proposals.find(connection, proposal_id)
        _mask_only_money(proposal)
        audited_reads.require_unmasked()  # nobody approves amounts that they may not see
        proposal, effect = await operator_actions.approve(settings, control, approver, proposal)
    text = "\n  ".join([f"Approved. {effect.message}", *effect.values.values()])
    report({**_described(proposal), **effect.values}, as_json, text)


@audited_read(commands, "reject", FINANCE)
@identity.copies_changes
async def reject(
    settings: Settings, proposal_id: ProposalId, reason: Reason = "", actor: As = None, as_json: AsJson = False
) -> None:
    """Reject a proposal, or withdraw your own."""
    async with control_database(settings) as control:
        proposal = await proposals.reject(
            control, await identity.authenticate_operator(control, actor), proposal_id, reason
        )
    _mask_only_money(proposal)
    report(_described(proposal), as_json, f"Rejected {proposal.id}.")
