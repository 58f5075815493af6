"""Erases again the cards that a restore of the vault or of a shard brought back, and lists those that it lost.

Only the CDE may open the vault, so it is reached over the link.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from uuid import UUID

import msgspec

from adapters import link
from gateway.core.clock import iso
from gateway.core.errors import Refusal, Unavailable
from gateway.core.link import LinkClient
from gateway.core.settings import Settings
from gateway.events.approvals import Approval
from gateway.operators import audit_trail
from gateway.payments.bootstrap import command_engine
from gateway.payments.cde import CdeClient
from gateway.payments.engine import PaymentEngine
from gateway.payments.erasure.restores import Retirements, cards_since, erase_again, is_erased_again, retire_again
from gateway.payments.store.shard import Shard
from gateway.storage.database import Database
from gateway.storage.restores.losses import StoreLoss, intact_until_ms, open_losses
from gateway.storage.stores import database_named

CONNECT_TIMEOUT_S = 2.0  # within the three seconds that an approval's transaction has


async def vault_losses(settings: Settings) -> list[StoreLoss]:
    async with _connect_to_cde(settings) as cde:
        return _decode_losses(await cde.ask_about_vault(link.DescribeVault()))


async def reopen_vault(settings: Settings, losses: Sequence[StoreLoss], approval: Approval) -> None:
    async with _connect_to_cde(settings) as cde:
        await cde.ask_about_vault(link.ReopenVault([UUID(each.id) for each in losses], msgspec.json.encode(approval)))


async def erase_in_restored_vault(engine: PaymentEngine) -> None:
    """The scheduler's job, so that erased cards do not stay in a restored vault until somebody comes to reopen it."""
    with contextlib.suppress(Unavailable):  # readiness reports the CDE and the shards
        if losses := _decode_losses(await engine.cde.ask_about_vault(link.DescribeVault())):
            for shard in engine.shards:
                with contextlib.suppress(Unavailable):
                    async with database_named(engine.settings, shard.database.name, bulk=True) as whole:
                        if not await is_erased_again(whole, losses):
                            await erase_again(engine, whole, losses, engine.cde.erase_cards)


async def recover_vault(settings: Settings, _name: str, losses: Sequence[StoreLoss]) -> list[str]:
    lines = []
    async with command_engine(settings) as engine, _connect_to_cde(settings) as cde:
        for shard in engine.shards:
            if shard_losses := await open_losses(shard.database):
                lines += describe_retirements(await retire_again(engine, shard, shard_losses), shard, shard_losses)
            await erase_again(engine, shard.database, losses, cde.erase_cards)
            lines += await _describe_lost_cards(shard.database, losses, cde)
        lines.append("Every card that the shards know to have been erased is erased again.")
        lines.append("Cards entered after the backup are lost. Their buyers must enter them again.")
        return lines + await _describe_rolled_back_secrets(
            engine, await cde.ask_about_vault(link.DescribeVault()), losses
        )


def describe_retirements(retired: Retirements, shard: Shard, losses: Sequence[StoreLoss]) -> list[str]:
    lines = []
    if retired.methods or retired.customers:
        counts = f"{retired.methods} detached, and {retired.customers} deleted"
        lines.append(f"The cards and customers of {shard.database.name} that had been removed are so again: {counts}.")
    if doubts := retired.copies.doubts:
        lines.append(
            f"Cards that were detached may be chargeable again, because {' and '.join(doubts)}. Have the "
            f"merchants of {shard.database.name} detach again the cards, and delete again the customers, that they "
            f"removed after {iso(intact_until_ms(losses))}."
        )
    return lines


async def _describe_lost_cards(shard: Database, losses: Sequence[StoreLoss], cde: CdeClient) -> list[str]:
    """One line for each merchant, who must be notified."""
    lost: dict[str, list[str]] = defaultdict(list)
    async for methods in cards_since(shard, losses):
        for token in (await cde.ask_about_vault(link.DescribeVault(tuple(methods)))).lacking:
            lost[methods[token].merchant].append(methods[token].id)
    return [f"These cards of {merchant} are lost: {', '.join(sorted(ids))}." for merchant, ids in sorted(lost.items())]


async def _describe_rolled_back_secrets(
    engine: PaymentEngine, vault: link.VaultState, losses: Sequence[StoreLoss]
) -> list[str]:
    """Finds changes in the audit trail. That may have been restored too, so the vault's state is always listed."""
    kept_ms, noticed_ms = intact_until_ms(losses), max(each.noticed_ms for each in losses)
    changed = {
        each.subject
        async for each in audit_trail.read_entries(engine.control, since_ms=kept_ms, action="provider.cred")
    }
    lines = []
    for provider in sorted(changed | vault.credentials_set_ms.keys()):
        set_ms = vault.credentials_set_ms.get(provider, 0)
        if provider in changed and set_ms < noticed_ms:
            lines.append(f"The credentials of {provider} have gone back. Run `providers credentials set {provider}`.")
        else:
            lines.append(f"The credentials of {provider} were set at {iso(set_ms)}. If you have newer, set them again.")
    if [each async for each in audit_trail.read_entries(engine.control, since_ms=kept_ms, action="keys.rotate")]:
        return [*lines, f"The keys have gone back to generation {vault.generation}. Run `keys rotate` again."]
    return [*lines, f"The keys are of generation {vault.generation}. If you had rotated past it, rotate again."]


def _decode_losses(state: link.VaultState) -> list[StoreLoss]:
    return msgspec.json.decode(state.losses, type=list[StoreLoss])


@contextlib.asynccontextmanager
async def _connect_to_cde(settings: Settings) -> AsyncIterator[CdeClient]:
    if settings.link is None:
        raise Refusal(None, "The vault is reached through the CDE. Do this by command, on a host that has [link].")
    client: LinkClient[link.CdeReply] = LinkClient(settings.link, link.CdeReply)
    running = asyncio.create_task(client.run())
    try:
        try:
            await asyncio.wait_for(client.wait_connected(), CONNECT_TIMEOUT_S)
        except TimeoutError:
            raise Unavailable("No CDE answers, and the vault is reached through one. Start the cde role.") from None
        yield CdeClient(client)
    finally:
        running.cancel()
        await asyncio.wait([running])
