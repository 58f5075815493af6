"""One call to a provider: fetch the card, build the request, send it, and read the reply into named fields.

It runs as a chain of callbacks, because a task for each call would cost more than the rest of it. Every path ends
in `_finish`, once. A failure before `Pool.send` has written anything is definite; after it, it is unknown.
"""

import asyncio
from collections.abc import Mapping
from functools import cache

from prometheus_client import Counter, Gauge

from adapters.interface import Account, HttpReply, Unsupported
from adapters.link import Operated
from adapters.registry import Connected
from adapters.vocabulary import Call, Outcome, Reason, Result, Step, not_sent, unknown
from cde_proxy.bugs import log_bug
from cde_proxy.codes import Codes
from cde_proxy.credentials import Accounts
from cde_proxy.egress import Failure, Pool
from cde_proxy.masking import mask_result, reference_fields
from cde_proxy.vault import SealedCard, Vault
from gateway.core.errors import Unavailable
from gateway.core.link_server import Reply
from gateway.core.settings import SettingsError
from gateway.keys import BrokenSeal

CALLS = Counter("tillgate_provider_calls", "Calls to providers that have ended", ["provider", "step", "outcome"])
IN_FLIGHT = Gauge("tillgate_provider_calls_in_flight", "Calls to providers under way", multiprocess_mode="livesum")

PUBLISH_IN_FLIGHT_S = 0.2  # far oftener than a scrape, and far cheaper than twice for each call

_CARD_STEPS = frozenset({Step.PREPARE, Step.AUTHORIZE})
_UNKNOWN_REASONS = {"timeout": Reason.TIMEOUT, "connection_lost": Reason.CONNECTION_LOST}
_counter = cache(CALLS.labels)


def keeps_code(call: Call, result: Result) -> bool:
    """Whether the confirm goes on after this prepare or authorize step, and so still needs the security code."""
    if call.may_fail_over and result.blames_provider:
        return True
    if call.step is not Step.PREPARE:
        return False
    if result.outcome is Outcome.APPROVED and result.provider_ref:
        return True
    # A prepare step moves no money, so another provider may be tried after anything but a decline.
    return call.may_fail_over and result.outcome not in (Outcome.SOFT_DECLINE, Outcome.HARD_DECLINE)


class Caller:
    """What every call shares."""

    def __init__(
        self,
        providers: Mapping[str, Connected],
        pools: Mapping[str, Pool],
        accounts: Accounts,
        vault: Vault,
        codes: Codes,
    ) -> None:
        self.providers = providers
        self.pools = pools
        self.accounts = accounts
        self.vault = vault
        self.codes = codes
        self.in_flight = 0

    async def publish_in_flight(self) -> None:
        IN_FLIGHT.set(self.in_flight)

    def start(self, call: Call, reply: Reply, *, inquiry: bool) -> None:
        _CallInFlight(self, call, reply, inquiry).begin()


class _CallInFlight:
    __slots__ = ("_account", "_call", "_caller", "_code_token", "_inquiry", "_number", "_provider", "_reply")

    _provider: Connected
    _account: Account

    def __init__(self, caller: Caller, call: Call, reply: Reply, inquiry: bool) -> None:
        self._caller = caller
        self._call = call
        self._reply = reply
        self._inquiry = inquiry
        self._number: str | None = None
        self._code_token = call.token if not inquiry and call.step in _CARD_STEPS else None

    def begin(self) -> None:
        call, caller = self._call, self._caller
        caller.in_flight += 1
        provider = caller.providers.get(call.provider)
        if provider is None:
            return self._not_sent("unknown_provider")
        if not (provider.capabilities.inquiry if self._inquiry else call.step in provider.capabilities.steps):
            return self._unsupported()
        account = caller.accounts.of(call.provider)
        if account is None:
            return self._not_sent("no_credentials")
        self._provider, self._account = provider, account
        if self._code_token is None:
            return self._send(None)
        try:
            caller.vault.fetch(self._code_token).add_done_callback(self._fetched)
        except Unavailable:
            self._not_sent("vault_unavailable")
        return None

    def _fetched(self, fetch: asyncio.Future[SealedCard | None]) -> None:
        if error := fetch.exception():
            if isinstance(error, Exception) and not isinstance(error, Unavailable):
                log_bug("the vault could not be read", error, self._call.provider)
            return self._not_sent("vault_unavailable")
        sealed = fetch.result()
        if sealed is None:
            return self._not_sent("unknown_token")
        if not sealed.code_expected:
            self._code_token = None
        return self._send(sealed)

    def _send(self, sealed: SealedCard | None) -> None:
        call, adapter, account = self._call, self._provider.adapter, self._account
        try:
            card = None if sealed is None else self._caller.vault.unseal(sealed)
            request = adapter.inquiry(call, account) if self._inquiry else adapter.request(call, card, account)
        except (Unavailable, SettingsError):
            self._not_sent("keys_unavailable")
        except BrokenSeal:
            self._not_sent("card_unreadable")
        except Unsupported:
            self._unsupported()
        except Exception as error:  # noqa: BLE001 - a bug, but nothing has left, and the gateway must learn that
            log_bug("an adapter failed to build a request", error, call.provider)
            self._not_sent("adapter_failed")
        else:
            self._number = None if card is None else card.number
            self._caller.pools[call.provider].send(request, call.deadline_ms, self._answered)

    def _answered(self, reply: HttpReply | Failure) -> None:
        if isinstance(reply, Failure):
            if not reply.sent:
                return self._not_sent(reply.cause)
            return self._finish(unknown(_UNKNOWN_REASONS.get(reply.cause, Reason.UNCLEAR_REPLY), reply.cause))
        call, adapter = self._call, self._provider.adapter
        try:
            result = adapter.read_inquiry(call, reply) if self._inquiry else adapter.read_reply(call, reply)
            result = mask_result(result, self._number, numeric_references=bool(reference_fields(adapter)))
        except Exception as error:  # noqa: BLE001 - a bug, and money may have moved
            log_bug("an adapter failed to read a reply", error, call.provider)
            result = unknown(Reason.UNCLEAR_REPLY, "adapter_failed")
        return self._finish(result)

    def _asks_about_earlier_call(self) -> bool:
        """Then failing to ask says nothing of the payment, which may have been made."""
        return self._inquiry or self._call.step is Step.RESUME

    def _not_sent(self, cause: str) -> None:
        self._finish(unknown(Reason.NOT_SENT, cause) if self._asks_about_earlier_call() else not_sent(cause))

    def _unsupported(self) -> None:
        if self._asks_about_earlier_call():
            self._finish(unknown(Reason.UNSUPPORTED))
        elif self._call.step in (Step.PREPARE, Step.AUTHORIZE):
            self._finish(not_sent("unsupported"))  # no fault of the card's, and another provider may take it
        else:
            self._finish(Result(Outcome.HARD_DECLINE, Reason.UNSUPPORTED))

    def _finish(self, result: Result) -> None:
        call = self._call
        if self._code_token is not None and not keeps_code(call, result):
            self._caller.codes.forget(self._code_token)
        self._caller.in_flight -= 1
        outcome = Reason.NOT_SENT if result.reason is Reason.NOT_SENT else result.outcome
        _counter(call.provider, "inquiry" if self._inquiry else call.step, outcome).inc()
        self._reply(Operated(result))
