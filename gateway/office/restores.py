"""Reopening a store that has gone back, which takes two finance operators."""

from functools import partial

from msgspec import Struct

from gateway.core.clock import iso
from gateway.core.errors import Refusal
from gateway.core.settings import Settings
from gateway.operators import proposals
from gateway.operators.notary import Notary
from gateway.operators.operator import Operator, Role
from gateway.operators.proposals import Effect, Kind, Proposal
from gateway.storage.database import Database
from gateway.storage.restores.losses import Loss, open_losses, reopen_store
from gateway.storage.restores.survey import survey
from gateway.storage.schema import Connection
from gateway.storage.stores import database_named


class Reopening(Struct, frozen=True):
    store: str
    losses: list[Loss]  # their ids are random, so an approval is no good for another restore


def reopening_kind(settings: Settings) -> Kind:
    return Kind("store.reopening", Role.FINANCE, partial(_carry_out, settings), Notary(settings), _describe)


def describe_loss(loss: Loss) -> str:
    kept = f"It has everything up to {iso(loss.kept_ms)}" if loss.kept_ms else "How much it has is not known"
    return f"Closed at {iso(loss.noticed_ms)}, because {loss.cause}. {kept}, and was in use until {iso(loss.seen_ms)}."


async def propose_reopening(
    settings: Settings, control: Database, proposer: Operator, name: str, reason: str
) -> tuple[Proposal, str]:
    await survey(settings)
    async with database_named(settings, name) as store:
        reopening = Reopening(store.name, await open_losses(store))
        await _check(store, reopening)
    async with control.transaction() as connection:
        proposal = await proposals.propose(connection, proposer, reopening_kind(settings), reopening, reason)
    return proposal, _describe(proposal)


def _describe(proposal: Proposal) -> str:
    reopening = proposal.read(Reopening)
    lines = [
        f"Reopen {reopening.store}, and do without whatever it still lacks.",
        *map(describe_loss, reopening.losses),
    ]
    return "\n".join(lines)


async def _check(store: Database, reopening: Reopening) -> None:
    if store.name == "books":
        raise Refusal(None, "The books are reopened with `tillgate books resume`, once the bank has been checked.")
    if not (losses := await open_losses(store)):
        raise Refusal(None, f"{store.name} is not closed.")
    if losses != reopening.losses:
        raise Refusal(None, f"More has been found missing from {store.name} since this was proposed. Propose it again.")


async def _carry_out(settings: Settings, _control: Connection, proposal: Proposal) -> Effect:
    """The store keeps the signed approval, so its evidence is there even if the control store's commit then fails."""
    reopening = proposal.read(Reopening)
    async with database_named(settings, reopening.store) as store:
        await _check(store, reopening)
        await reopen_store(store, [each.id for each in reopening.losses], proposal.approval)
    return Effect(f"{reopening.store} is open. The roles take it up within a few seconds.")
