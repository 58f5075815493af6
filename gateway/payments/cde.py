"""The client of the CDE, through which providers are called. A failure becomes a result, and nothing is sent twice."""

from msgspec.structs import replace

from adapters import link
from adapters.interface import Capabilities
from adapters.vocabulary import Call, Outcome, Reason, Result, Step, unknown
from gateway.core.clock import real_ms
from gateway.core.errors import Unavailable, Uncertain
from gateway.core.link import LinkClient
from gateway.events.objects import Intent, Operation, PaymentMethod
from gateway.events.records import Payment
from gateway.payments.rules.operations import CDE_SILENT
from gateway.wire.method_options import option_of

PREPARE_DEADLINE_MS = 3_000  # it moves no money, so giving up early is safe and leaves time to fail over
LINK_MARGIN_S = 0.3  # for the CDE's own report of a time-out to arrive
QUESTION_TIMEOUT_S = 3.0
VAULT_TIMEOUT_S = 10.0  # the CDE first asks the api, which may wait for a store that is hung

# It does not blame the provider, so there is no failover: every provider is behind the same link.
_CDE_DOWN = Result(Outcome.SOFT_DECLINE, Reason.NOT_SENT, raw_code="cde_unavailable")


def call_for(
    payment: Payment,
    operation: Operation,
    capabilities: Capabilities,
    method: PaymentMethod | None = None,
    may_fail_over: bool = False,
    return_url: str | None = None,
) -> Call:
    """Builds the call that sends an operation, or inquires about it. Sending an attempt needs its `method`."""
    intent = payment.intent
    attempt = payment.operation(operation.attempt) if operation.attempt else operation
    dispute = payment.dispute(operation.dispute) if operation.dispute else None
    return Call(
        operation.provider,
        operation.kind,
        operation.id,
        intent.id,
        operation.amount,
        _currency_for_card_check(capabilities) if intent.is_setup else operation.currency,
        operation.deadline_real_ms,
        token=method.card.token if method and method.card else None,
        capture=intent.capture_method != "manual",
        usage=attempt.usage,
        may_fail_over=may_fail_over,
        return_url=return_url,
        prepared=attempt.prepared,
        attempt_ref=attempt.provider_ref,
        provider_ref=operation.provider_ref,
        dispute_ref=dispute.provider_ref if dispute else None,
        network_ref=method.network_ref if method else None,
        descriptor=intent.statement_descriptor_suffix or intent.statement_descriptor,
        fields=dispute.evidence if dispute and operation.kind is Step.EVIDENCE else None,
        attempt=operation.attempt,
    )


def with_card_details(call: Call, intent: Intent, method: PaymentMethod) -> Call:
    """Adds what few attempts have: an expiry that has been updated, or the merchant's request for 3-D Secure."""
    if (card := method.card) is None:
        return call
    requested = option_of(intent, "card", "request_three_d_secure")
    return replace(
        call,
        expiry=(card.exp_month, card.exp_year) if method.expiry_updated else None,
        three_d_secure=None if requested == "automatic" else requested,
    )


def _currency_for_card_check(capabilities: Capabilities) -> str:
    """A setup intent has no currency, but providers need one even for a zero-amount authorization."""
    return "usd" if "usd" in capabilities.currencies else min(capabilities.currencies)


class CdeClient:
    def __init__(self, client: LinkClient[link.CdeReply]) -> None:
        self._client = client
        self._test_cards: dict[str, link.CardFacts] = {}

    def is_stalled(self) -> bool:
        return self._client.is_stalled()

    async def wait_connected(self) -> None:
        await self._client.wait_connected()

    async def operate(self, call: Call) -> Result:
        try:
            return _result(await self._client.ask(link.Operate(call), _timeout_s(call)))
        except Uncertain:
            late = real_ms() >= call.deadline_ms
            return unknown(Reason.TIMEOUT if late else Reason.CONNECTION_LOST, CDE_SILENT)
        except Unavailable:
            return unknown(Reason.NOT_SENT) if call.step is Step.RESUME else _CDE_DOWN

    async def inquire(self, call: Call) -> Result:
        try:
            return _result(await self._client.ask(link.Inquire(call), _timeout_s(call)))
        except Unavailable:
            return unknown(Reason.CONNECTION_LOST)

    async def verify_callback(self, question: link.VerifyCallback) -> link.GenuineCallback | link.RefusedCallback:
        answer = await self._client.ask(question, QUESTION_TIMEOUT_S)
        if not isinstance(answer, link.GenuineCallback | link.RefusedCallback):
            raise Unavailable(f"the CDE cannot verify callbacks: {answer}")
        return answer

    async def test_cards(self) -> dict[str, link.CardFacts]:
        if not self._test_cards:
            answer = await self._client.ask(link.DescribeTestCards(), QUESTION_TIMEOUT_S)
            if not isinstance(answer, link.DescribedTestCards):
                raise Unavailable(f"the CDE cannot describe the test cards: {answer}")
            self._test_cards = answer.cards
        return self._test_cards

    async def erase_cards(self, tokens: list[str]) -> None:
        answer = await self._client.ask(link.EraseCards(tokens), QUESTION_TIMEOUT_S)
        if not isinstance(answer, link.CardsErased):
            raise Unavailable(f"the CDE cannot erase cards: {answer}")

    async def ask_about_vault(self, question: link.DescribeVault | link.ReopenVault) -> link.VaultState:
        answer = await self._client.ask(question, VAULT_TIMEOUT_S)
        if not isinstance(answer, link.VaultState):
            raise Unavailable(f"the CDE cannot describe the vault: {answer}")
        return answer

    async def report_page(self, question: link.FetchReport) -> link.ReportPage:
        answer = await self._client.ask(question, link.REPORT_DEADLINE_MS / 1_000 + LINK_MARGIN_S)
        if not isinstance(answer, link.ReportPage):
            raise Unavailable(f"the CDE cannot fetch the report of {question.day}: {answer}")
        return answer


def _timeout_s(call: Call) -> float:
    return max(call.deadline_ms - real_ms(), 0) / 1_000 + LINK_MARGIN_S


def _result(answer: link.CdeReply) -> Result:
    return answer.result if isinstance(answer, link.Operated) else unknown(Reason.UNCLEAR_REPLY)
