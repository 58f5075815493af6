"""Dismisses items that a shard's recovery could not bring back, which lifts their blocks. It takes two operators."""

from collections.abc import Sequence
from functools import partial

from msgspec import Struct

from gateway.core.errors import Refusal, UsageError
from gateway.core.settings import Settings
from gateway.operators import proposals
from gateway.operators.notary import Notary
from gateway.operators.operator import Operator, OperatorRole
from gateway.operators.proposals import ApprovalEffect, Proposal, ProposalKind
from gateway.payments.recovery import lost_items
from gateway.storage.connection import Connection
from gateway.storage.database import Database
from gateway.storage.stores import database_named

MAX_ITEMS = 1_000  # in one proposal, which is stored permanently and shown whole to its approver


class LostItemDismissal(Struct, frozen=True):
    store: str
    items: list[str]


def dismissal_kind(settings: Settings) -> ProposalKind:
    return ProposalKind(
        "store.dismissal", OperatorRole.FINANCE, partial(_execute, settings), Notary(settings), _describe
    )


async def propose_dismissal(
    settings: Settings, control: Database, proposer: Operator, name: str, ids: Sequence[str], reason: str
) -> tuple[Proposal, str]:
    async with database_named(settings, name) as store:
        if not store.name.startswith("shard"):
            raise UsageError("Only a shard has unrecovered items.")
        if len(ids) > MAX_ITEMS:
            raise UsageError(f"Give at most {MAX_ITEMS} ids in one proposal.")
        if not reason.strip():
            raise UsageError("Give --reason, with what the provider said became of them.")
        dismissal = LostItemDismissal(store.name, sorted(set(ids)))
        await _check(store, dismissal)
    async with control.transaction() as connection:
        proposal = await proposals.propose(connection, proposer, dismissal_kind(settings), dismissal, reason)
    return proposal, _describe(proposal)


def _describe(proposal: Proposal) -> str:
    dismissal = proposal.read(LostItemDismissal)
    heading = f"Do without these, which {dismissal.store} lost. What they block can then be paid or refunded again:"
    return "\n  ".join([heading, *dismissal.items])


async def _check(store: Database, dismissal: LostItemDismissal) -> None:
    if others := set(dismissal.items).difference(await lost_items.blocking(store, dismissal.items)):
        raise Refusal(None, f"{min(others)} is not an unrecovered item of {store.name}. `tillgate audit` lists those.")


async def _execute(settings: Settings, _control: Connection, proposal: Proposal) -> ApprovalEffect:
    dismissal = proposal.read(LostItemDismissal)
    async with database_named(settings, dismissal.store) as store:
        await lost_items.dismiss(store, dismissal.items, proposal.approval)
    return ApprovalEffect("They are dismissed, and block nothing.")
