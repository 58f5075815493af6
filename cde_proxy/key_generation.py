"""Reads from the vault which generation of keys seals new values, so that a rotation needs no restart of a CDE."""

from gateway.keys import Keyring
from gateway.storage.database import Database


async def follow_generation(vault: Database, keyring: Keyring) -> None:
    keyring.sealing_generation = await vault.value("SELECT max(generation) FROM key_generations")
