"""Fetches a page of a provider's settlement report, with the credentials that only the CDE holds."""

from adapters.interface import ReportsByApi
from adapters.link import REPORT_DEADLINE_MS, CannotAnswer, FetchReport, ReportPage
from adapters.settlement import UnreadableFile
from cde_proxy.egress import HttpFailure
from cde_proxy.provider_calls import ProviderCalls
from gateway.core.clock import real_ms


async def fetch_report(calls: ProviderCalls, question: FetchReport) -> ReportPage | CannotAnswer:
    name = question.provider
    provider, account = calls.providers.get(name), calls.accounts.of(name)
    if provider is None or not isinstance(adapter := provider.adapter, ReportsByApi):
        return CannotAnswer("the CDE's settings have no such provider that offers reports")
    if account is None:
        return CannotAnswer(f"{name} has no credentials in the vault")
    request = adapter.report_request(question.day, question.page, account)
    reply = await calls.pools[name].fetch(request, real_ms() + REPORT_DEADLINE_MS)
    if isinstance(reply, HttpFailure):
        return CannotAnswer(f"the call to {name} failed: {reply.cause}")
    if reply.status != 200:
        return CannotAnswer(f"{name} answered with HTTP {reply.status}")
    try:
        return adapter.read_report_page(reply.body)
    except UnreadableFile as error:
        return CannotAnswer(str(error))
