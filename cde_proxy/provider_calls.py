"""One call to a provider: fetch the card, build the request, send it, and read the reply into named fields.

It runs as a chain of callbacks, because a task for each call would cost more than the rest of it. Every path ends
in `_finish`, once. A failure before `Pool.send` has written anything is definite; after it, it is unknown.
"""

from collections import defaultdict
from collections.abc import Mapping

from prometheus_client import Counter, Gauge

from adapters.interface import Account, Card, HttpReply, Unsupported
from adapters.link import Operated
from adapters.registry import ConnectedProvider
from adapters.vocabulary import Call, Outcome, Reason, Result, Step, not_sent, unknown
from cde_proxy.credentials import ProviderAccounts
from cde_proxy.egress import HttpFailure, Pool
from cde_proxy.masking import mask_result, reference_fields
from cde_proxy.safe_logging import log_bug
from cde_proxy.security_codes import SecurityCodes
from cde_proxy.vault import SealedCard, Vault
from gateway.core.batcher import MAX_WAITING_ITEMS, Batcher
from gateway.core.errors import Unavailable
from gateway.core.link_server import Reply
from gateway.core.settings import SettingsError
from gateway.keys import BrokenSeal
from gateway.storage.restores.losses import StoreClosed

CALLS = Counter("tillgate_provider_calls", "Calls to providers that have ended", ["provider", "step", "outcome"])
IN_FLIGHT = Gauge("tillgate_provider_calls_in_flight", "Calls to providers under way", multiprocess_mode="livesum")

PUBLISH_METRICS_S = 0.2  # far oftener than a scrape, and far cheaper than at each call

_CARD_STEPS = frozenset({Step.PREPARE, Step.AUTHORIZE})
_NOT_SENT = Reason.NOT_SENT  # an enum's member is slow to look up
_UNKNOWN_REASONS = {"timeout": Reason.TIMEOUT, "connection_lost": Reason.CONNECTION_LOST}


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


class ProviderCalls:
    """Starts calls, and holds what they share: connection pools, credentials, the vault and the counters."""

    def __init__(
        self,
        providers: Mapping[str, ConnectedProvider],
        pools: Mapping[str, Pool],
        accounts: ProviderAccounts,
        vault: Vault,
        codes: SecurityCodes,
    ) -> None:
        self.providers = providers
        self.pools = pools
        self.accounts = accounts
        self.vault = vault
        self.codes = codes
        self._card_reads = Batcher(self._send_with_cards)
        self._awaiting_cards = 0  # counted here, because a full batcher drops an item silently
        self.in_flight = 0
        self.ended = defaultdict[tuple[str, str, str], int](int)  # by CALLS' labels, since it was last published

    async def publish_metrics(self) -> None:
        IN_FLIGHT.set(self.in_flight)
        while self.ended:
            labels, count = self.ended.popitem()
            CALLS.labels(*labels).inc(count)

    def start(self, call: Call, reply: Reply, *, inquiry: bool) -> None:
        self.in_flight += 1
        started = _CallInFlight(self, call, reply, inquiry)
        try:
            if not started.is_possible():
                return
            if started.card_token is None:
                started.send(None)
            elif self._awaiting_cards >= MAX_WAITING_ITEMS:
                started.end_unsent("vault_unavailable")
            else:
                self._awaiting_cards += 1
                self._card_reads.submit_unawaited(started)
        except Exception as error:  # noqa: BLE001 - it would drop the link, with every call that is on it
            started.end_by_bug(error)

    async def _send_with_cards(self, calls: list["_CallInFlight"]) -> list[None]:
        self._awaiting_cards -= len(calls)
        try:
            cards = await self.vault.read([each.card_token or "" for each in calls])
        except Exception as error:  # noqa: BLE001 - nothing has left, and the gateway must learn that
            if not isinstance(error, Unavailable):
                log_bug("the vault could not be read", error, calls[0].call.provider)
            for each in calls:
                each.end_unsent("vault_closed" if isinstance(error, StoreClosed) else "vault_unavailable")
        else:
            for each, sealed in zip(calls, cards, strict=True):
                try:
                    if sealed is None:
                        each.end_unsent("unknown_token")
                    else:
                        each.send(sealed)
                except Exception as error:  # noqa: BLE001 - the rest of the batch must still be sent
                    each.end_by_bug(error)
        return [None] * len(calls)


class _CallInFlight:
    __slots__ = ("_account", "_ended", "_inquiry", "_number", "_provider", "_reply", "_shared", "call", "card_token")

    _provider: ConnectedProvider
    _account: Account

    def __init__(self, shared: ProviderCalls, call: Call, reply: Reply, inquiry: bool) -> None:
        self._shared = shared
        self.call = call
        self._reply = reply
        self._inquiry = inquiry
        self._ended = False
        self._number: str | None = None
        # Cleared once the card is known to have no security code that must be deleted afterwards.
        self.card_token = call.token if not inquiry and call.step in _CARD_STEPS else None

    def is_possible(self) -> bool:
        """If it returns False, the call has already been answered."""
        call, shared = self.call, self._shared
        if (provider := shared.providers.get(call.provider)) is None:
            self.end_unsent("unknown_provider")
        elif not (provider.capabilities.inquiry if self._inquiry else call.step in provider.capabilities.steps):
            self._unsupported()
        elif (account := shared.accounts.of(call.provider)) is None:
            self.end_unsent("no_credentials")
        else:
            self._provider, self._account = provider, account
            return True
        return False

    def send(self, sealed: SealedCard | None) -> None:
        call, adapter, account = self.call, self._provider.adapter, self._account
        if sealed is not None and not sealed.code_expected:
            self.card_token = None
        try:
            card = None if sealed is None else self._shared.vault.unseal(sealed)
            if call.expiry is not None and card is not None:
                card = Card(card.number, *call.expiry, card.cvc)
            request = adapter.inquiry(call, account) if self._inquiry else adapter.request(call, card, account)
        except (Unavailable, SettingsError):
            self.end_unsent("keys_unavailable")
        except BrokenSeal:
            self.end_unsent("card_unreadable")
        except Unsupported:
            self._unsupported()
        except Exception as error:  # noqa: BLE001 - a bug, but nothing has left, and the gateway must learn that
            log_bug("an adapter failed to build a request", error, call.provider)
            self.end_unsent("adapter_failed")
        else:
            self._number = None if card is None else card.number
            self._shared.pools[call.provider].send(request, call.deadline_ms, self._answered)

    def _answered(self, reply: HttpReply | HttpFailure) -> None:
        if isinstance(reply, HttpFailure):
            if not reply.sent:
                return self.end_unsent(reply.cause)
            return self._finish(unknown(_UNKNOWN_REASONS.get(reply.cause, Reason.UNCLEAR_REPLY), reply.cause))
        call, adapter = self.call, self._provider.adapter
        try:
            result = adapter.read_inquiry(call, reply) if self._inquiry else adapter.read_reply(call, reply)
            result = mask_result(result, self._number, numeric_references=bool(reference_fields(adapter)))
        except Exception as error:  # noqa: BLE001 - a bug, and money may have moved
            log_bug("an adapter failed to read a reply", error, call.provider)
            result = unknown(Reason.UNCLEAR_REPLY, "adapter_failed")
        return self._finish(result)

    def _asks_about_earlier_call(self) -> bool:
        """If so, a failure to send is no decline, because the earlier call may have moved money."""
        return self._inquiry or self.call.step is Step.RESUME

    def end_unsent(self, cause: str) -> None:
        self._finish(unknown(Reason.NOT_SENT, cause) if self._asks_about_earlier_call() else not_sent(cause))

    def end_by_bug(self, error: Exception) -> None:
        """Its request may have been queued already, so the outcome is unknown."""
        log_bug("a call to a provider failed", error, self.call.provider)
        self._finish(unknown(Reason.UNCLEAR_REPLY, "internal_error"))

    def _unsupported(self) -> None:
        if self._asks_about_earlier_call():
            self._finish(unknown(Reason.UNSUPPORTED))
        elif self.call.step in (Step.PREPARE, Step.AUTHORIZE):
            self._finish(not_sent("unsupported"))  # no fault of the card's, and another provider may take it
        else:
            self._finish(Result(Outcome.HARD_DECLINE, Reason.UNSUPPORTED))

    def _finish(self, result: Result) -> None:
        if self._ended:
            return
        call, self._ended = self.call, True
        self._shared.in_flight -= 1
        outcome = _NOT_SENT if result.reason is _NOT_SENT else result.outcome
        self._shared.ended[call.provider, "inquiry" if self._inquiry else call.step, outcome] += 1
        self._reply(Operated(result))
        if self.card_token is not None and not keeps_code(call, result):
            self._shared.codes.delete(self.card_token)
