"""Handles the gateway's requests over the link: provider calls, callback signatures, reports and the vault."""

import asyncio
from collections.abc import Coroutine

from adapters.interface import Forged, ReportsByApi, Unreadable
from adapters.link import (
    REPORT_DEADLINE_MS,
    CannotAnswer,
    CardsErased,
    CdeReply,
    CdeRequest,
    DescribedTestCards,
    DescribeVault,
    EraseCards,
    FetchReport,
    GenuineCallback,
    Inquire,
    Operate,
    RefusedCallback,
    ReopenVault,
    ReportPage,
    VerifyCallback,
)
from adapters.sandbox import TEST_CARDS
from adapters.settlement import UnreadableFile
from cde_proxy.egress import HttpFailure
from cde_proxy.masking import MAX_CODE_CHARS, MAX_REFERENCE_CHARS, mask_body, mask_text, reference_fields
from cde_proxy.provider_calls import ProviderCalls
from cde_proxy.restores import VaultGuard
from cde_proxy.safe_logging import log_bug
from gateway.core.clock import real_ms
from gateway.core.errors import Unavailable
from gateway.core.link_server import Reply
from gateway.core.settings import Mode, SettingsError


class LinkHandlers:
    def __init__(self, calls: ProviderCalls, guard: VaultGuard, mode: Mode) -> None:
        self._guard = guard
        self._calls = calls
        self._mode = mode
        self._working: set[asyncio.Task[None]] = set()

    def answer(self, question: CdeRequest, reply: Reply) -> None:
        if isinstance(question, Operate):
            self._calls.start(question.call, reply, inquiry=False)
        elif isinstance(question, Inquire):
            self._calls.start(question.call, reply, inquiry=True)
        elif isinstance(question, VerifyCallback):
            reply(self._verify(question))
        elif isinstance(question, FetchReport):
            self._answer_later(self._fetch_settlement_report(question), reply)
        elif isinstance(question, EraseCards):
            self._answer_later(self._erase(question.tokens), reply)
        elif isinstance(question, DescribeVault):
            self._answer_later(self._guard.describe(question.tokens), reply)
        elif isinstance(question, ReopenVault):
            self._answer_later(self._guard.reopen(question.losses, question.approval), reply)
        elif self._mode == "sandbox":
            self._answer_later(self._describe_test_cards(), reply)
        else:
            reply(CannotAnswer("live mode has no test cards"))

    def _answer_later(self, work: Coroutine[None, None, CdeReply], reply: Reply) -> None:
        async def answer() -> None:
            try:
                reply(await work)
            except (Unavailable, SettingsError) as fault:
                reply(CannotAnswer(str(fault)))

        self._working.add(task := asyncio.create_task(answer()))
        task.add_done_callback(self._working.discard)

    def _verify(self, callback: VerifyCallback) -> CdeReply:
        provider = self._calls.providers.get(callback.provider)
        if provider is None:
            return RefusedCallback("no such provider")
        account = self._calls.accounts.of(provider.name)
        if account is None:
            return CannotAnswer(f"{provider.name} has no credentials in the vault")
        try:
            verified = provider.adapter.verify_callback(callback.headers, callback.body, account, real_ms() // 1000)
        except (Forged, Unreadable) as error:
            return RefusedCallback(mask_text(str(error))[:MAX_CODE_CHARS])
        except Exception as error:  # noqa: BLE001 - anyone can send a callback, and a bug must not drop the link
            log_bug("an adapter failed to verify a callback", error, provider.name)
            return CannotAnswer("the adapter failed")
        nonce, event_id = (
            text and mask_text(text)[:MAX_REFERENCE_CHARS] for text in (verified.nonce, verified.event_id)
        )
        return GenuineCallback(mask_body(callback.body, reference_fields(provider.adapter)), nonce, event_id)

    async def _fetch_settlement_report(self, question: FetchReport) -> ReportPage | CannotAnswer:
        """One page of it. The CDE fetches it because only the CDE holds the credentials."""
        name = question.provider
        provider, account = self._calls.providers.get(name), self._calls.accounts.of(name)
        if provider is None or not isinstance(adapter := provider.adapter, ReportsByApi):
            return CannotAnswer("the CDE's settings have no such provider that offers reports")
        if account is None:
            return CannotAnswer(f"{name} has no credentials in the vault")
        request = adapter.report_request(question.day, question.page, account)
        reply = await self._calls.pools[name].fetch(request, real_ms() + REPORT_DEADLINE_MS)
        if isinstance(reply, HttpFailure):
            return CannotAnswer(f"the call to {name} failed: {reply.cause}")
        if reply.status != 200:
            return CannotAnswer(f"{name} answered with HTTP {reply.status}")
        try:
            return adapter.read_report_page(reply.body)
        except UnreadableFile as error:
            return CannotAnswer(str(error))

    async def _erase(self, tokens: list[str]) -> CdeReply:
        await self._calls.vault.erase(tokens)
        return CardsErased()

    async def _describe_test_cards(self) -> CdeReply:
        return DescribedTestCards(await self._calls.vault.seed(TEST_CARDS))
