"""Moves the vault to a new generation of keys while payments go on. A run that is cut short is finished by the next.

Old keys stay in the HSM, so a value opens whichever generation sealed it, and so does an old backup.
"""

import asyncio
from collections.abc import Callable

from msgspec import Struct

from cde_proxy import key_labels
from cde_proxy.credentials import REFRESH_S
from cde_proxy.key_generation import follow_generation
from gateway.core.settings import Settings, required
from gateway.keys import BrokenSeal, Keyring, create_keys, open_keyring
from gateway.storage.database import Database
from gateway.storage.stores import vault_database

PAGE_ROWS = 1_000  # under a second of HSM calls, and no lock is held meanwhile
PROPAGATION_S = 2 * REFRESH_S  # by when every CDE that can reach the vault seals with the new keys

_OLD_CREDENTIALS = f"""
SELECT provider, sealed FROM provider_credentials WHERE provider > $1 AND position($2 IN sealed) <> 1
ORDER BY provider LIMIT {PAGE_ROWS}
"""
_OLD_CARDS = f"""
SELECT token, sealed FROM cards WHERE token > $1 AND position($2 IN sealed) <> 1 ORDER BY token LIMIT {PAGE_ROWS}
"""
# A value that was replaced since it was read is left as it is now.
_RESEAL_CREDENTIALS = """
UPDATE provider_credentials SET sealed = new FROM unnest($1::text[], $2::bytea[], $3::bytea[]) AS given (name, old, new)
WHERE provider = name AND sealed = old
"""
_RESEAL_CARDS = """
UPDATE cards SET sealed = new FROM unnest($1::text[], $2::bytea[], $3::bytea[]) AS given (name, old, new)
WHERE token = name AND sealed = old
"""
_SEALED = (
    (key_labels.CREDENTIALS, _OLD_CREDENTIALS, _RESEAL_CREDENTIALS),
    (key_labels.CARDS, _OLD_CARDS, _RESEAL_CARDS),
)
_SEALING = {label: purpose for label, purpose in key_labels.KEY_LABELS.items() if purpose == "seal"}


class Rotation(Struct, frozen=True):
    generation: int
    resealed: int = 0
    unreadable: tuple[str, ...] = ()  # tokens and providers whose values no key opens


async def prepare(settings: Settings) -> int:
    """Makes the next generation's keys, and does not yet use them. Returns its number."""
    async with vault_database(settings) as vault:
        await vault.verify()
        generation: int = await vault.value("SELECT max(generation) + 1 FROM key_generations WHERE is_complete")
    create_keys(required(settings.cde, "cde").keys, settings.mode, _SEALING, generation)
    return generation


async def rotate(settings: Settings, progress: Callable[[int], None]) -> Rotation:
    generation = await prepare(settings)
    keyring = open_keyring(required(settings.cde, "cde").keys, settings.mode)
    resealed, unreadable = 0, []
    async with vault_database(settings, bulk=True) as vault:
        await vault.fetch("INSERT INTO key_generations (generation) VALUES ($1) ON CONFLICT DO NOTHING", generation)
        await follow_generation(vault, keyring)
        await asyncio.sleep(PROPAGATION_S)
        for label, select, update in _SEALED:
            after, prefix = "", keyring.prefix(label)
            while rows := await vault.fetch(select, after, prefix):
                after = rows[-1][0]
                broken = await _reseal(vault, keyring, label, update, {row[0]: row[1] for row in rows})
                unreadable += broken
                resealed += len(rows) - len(broken)
                progress(resealed)
        await vault.fetch("UPDATE key_generations SET is_complete = true WHERE generation = $1", generation)
    return Rotation(generation, resealed, tuple(unreadable))


async def _reseal(vault: Database, keyring: Keyring, label: str, update: str, sealed: dict[str, bytes]) -> list[str]:
    resealed = {}
    for name, old in sealed.items():
        try:
            resealed[name] = keyring.seal(label, keyring.unseal(label, old, name.encode()), name.encode())
        except BrokenSeal:
            continue
    await vault.fetch(update, list(resealed), [sealed[name] for name in resealed], list(resealed.values()))
    return [name for name in sealed if name not in resealed]
