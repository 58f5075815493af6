"""The commands that the gateway's operators run. One that should succeed and fails breaks a requirement."""

import asyncio
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import orjson

from adapters.sandbox import PROVIDERS
from gateway.dev.operators import NAMES, credential_file
from loadtests.faults.checks import AUDITED, FOUND, PAID_ONCE
from loadtests.faults.evidence import Evidence
from loadtests.faults.waiting import COMMAND_TIMEOUT_S, connected
from loadtests.harness.stack import Stack

TRIES = 3  # of a command that is safe to repeat, since a snapshot ends the store's connections


class Operators:
    def __init__(self, stack: Stack, evidence: Evidence) -> None:
        self.books_are_closed = False  # they stay so until the bank has stated a later day
        self._stack = stack
        self._evidence = evidence
        self._files = Path(stack.dir, "files")

    async def command(self, requirement: str | None, *words: object, tries: int = 1) -> Any:
        """With no `requirement`, it may fail."""
        for _ in range(tries):
            done = await asyncio.to_thread(self._stack.cli, *words, "--json", check=False, timeout_s=COMMAND_TIMEOUT_S)
            if not done.returncode:
                break
        if done.returncode and requirement:
            self._evidence.find(requirement, f"`tillgate {' '.join(map(str, words[:2]))}` failed", done.stderr[-500:])
        return orjson.loads(done.stdout or "null")

    async def now_ms(self) -> int:
        """Business time."""
        async with connected(self._stack.settings.control.url) as control:
            offset_ms: int = await control.fetchval("SELECT offset_ms FROM business_clock")
        return time.time_ns() // 1_000_000 + offset_ms

    async def import_settlement(self) -> dict[str, dict[str, int]]:
        """The counts of each provider's lines."""
        await self.command(AUDITED, "sandbox", "settle", "--out", self._files)
        counts = {
            name: await self.command(AUDITED, "settlement", "import", self._files / f"{name}.csv", "--provider", name)
            for name in PROVIDERS
        }
        return {name: each for name, each in counts.items() if each}

    async def import_statement(self) -> None:
        await self.command(AUDITED, "sandbox", "statement", "--out", statement := self._files / "statement.xml")
        await self.command(AUDITED, "bank", "import", statement)

    async def end_holds(self, merchants: Sequence[str]) -> None:
        """So that a payout needs no jump in time, which would end the traffic's idempotency keys."""
        for merchant in merchants:
            await self.command(AUDITED, "merchants", "set", merchant, "--hold-days", 0)

    async def prepare_to_pay(self) -> None:
        await self.import_settlement()
        await self.import_statement()
        await self.command(AUDITED, "books", "close")

    async def pay_out(self) -> list[str]:
        done = await self.command(PAID_ONCE, "payouts", "run", tries=TRIES)
        return [each["id"] for each in (done or {}).get("payouts", ())]

    async def try_to_pay_out(self) -> list[str]:
        return [each["id"] for each in (await self.command(None, "payouts", "run") or {}).get("payouts", ())]

    async def status(self) -> Any:
        return await self.command(None, "restores", "status") or {"closed": {}, "silent": ["control"]}

    async def recover(self, store: str) -> Any:
        return await self.command(FOUND, "restores", "recover", store, *self._as(0)) or {}

    async def reopen(self, store: str) -> None:
        if store == "books":
            self.books_are_closed = True
        else:
            await self._agree("restores", "reopen", store)

    async def resume_books(self) -> None:
        await self._agree("books", "resume")
        self.books_are_closed = False

    async def _agree(self, *words: str) -> None:
        if proposed := await self.command(FOUND, *words, *self._as(0)):
            await self.command(FOUND, "proposals", "approve", proposed["proposal"], *self._as(1))

    def _as(self, number: int) -> tuple[str, Path]:
        return "--as", credential_file(self._stack.dir, NAMES[number])
