"""One worker's view of one provider's health: its approval rate and latency, and its circuit breakers.

Calls are reviewed in the order in which they began, each once it has ended or is overdue. So a hang shows long before
any deadline, and quick answers weigh no more than slow ones.

Failures at one merchant open a breaker for that merchant alone. It takes three merchants to open the shared one.
"""

from collections import deque
from enum import Enum

from msgspec import Struct

from adapters.vocabulary import Outcome, Reason, Result
from gateway.events.objects import Availability, Candidate
from gateway.payments.routing.breaker import STALE_AFTER_S, FailureStreak, OpenBreaker
from gateway.payments.routing.rolling_window import HealthSummary, RollingWindow
from gateway.payments.rules.operations import CDE_SILENT

MIN_OVERDUE_S = 2.0  # above an ordinary authorization
MAX_OVERDUE_S = 6.0
OVERDUE_FACTOR = 3  # times the provider's usual latency
SHARED_FAULTS_PER_MERCHANT = 2  # so that a lead of five takes three merchants
SUMMARY_S = 1.0
EVERYBODY = "*"

_UNREACHABLE = frozenset({"connection_refused", "connect_timeout", "connect_failed", "tls_failed"})
_OUR_UNKNOWNS = frozenset({CDE_SILENT, "adapter_failed"})
_ACCEPTED = frozenset({Outcome.APPROVED, Outcome.PENDING})


class CallVerdict(Enum):
    ANSWERED = "answered"  # with an approval, or a decline of the card
    BLAMED = "blamed"  # a decline by the provider's fault. Failover covers it, so only the shared breaker counts it
    SILENT = "silent"  # it could not be reached, or gave no clear answer
    OURS = "ours"  # a fault inside Tillgate, which says nothing about the provider


_ANSWERED, _OURS = CallVerdict.ANSWERED, CallVerdict.OURS


class TrackedCall(Struct, gc=False):
    """One call to the provider, from its start until it has been reviewed."""

    merchant: str
    card: str
    started_s: float
    is_probe: bool
    verdict: CallVerdict | None = None
    overdue: bool = False


def classify(result: Result) -> CallVerdict:
    if result.reason is Reason.NOT_SENT:
        return CallVerdict.SILENT if result.raw_code in _UNREACHABLE else _OURS
    if result.outcome is Outcome.UNKNOWN:
        return _OURS if result.raw_code in _OUR_UNKNOWNS else CallVerdict.SILENT
    if result.reason is Reason.UNSUPPORTED:
        return _OURS
    return CallVerdict.BLAMED if result.blames_provider else _ANSWERED


class ProviderHealth:
    def __init__(self, provider: str) -> None:
        self.provider = provider
        self.summary = HealthSummary()
        self.breakers: dict[str, OpenBreaker] = {}  # by merchant, or EVERYBODY
        self._streaks: dict[str, FailureStreak] = {}  # likewise
        self._window = RollingWindow()
        self._summarised_s = 0.0
        self._common = Candidate(provider)
        self._own: dict[str, Candidate] = {}
        self._unreviewed: deque[TrackedCall] = deque()
        self._usual_s = 0.0

    def as_seen_by(self, merchant: str, now_s: float) -> Candidate:
        seen = self._own.get(merchant, self._common)
        if self.breakers and (breaker := self._breaker(merchant)):
            standing = Availability.PROBE if now_s >= breaker.probe_at_s else Availability.OPEN
            return Candidate(self.provider, standing, seen.approval_bps, seen.latency_ms)
        return seen

    def merchants_with_own_view(self) -> set[str]:
        """The merchants with figures or a breaker of their own. Only a review adds one."""
        return {*self._own, *self.breakers}

    def take_probe(self, merchant: str, now_s: float) -> None:
        if breaker := self._breaker(merchant):
            breaker.take_probe(now_s)

    def begin(self, merchant: str, card: str, now_s: float) -> TrackedCall:
        if self.breakers and self._breaker(merchant):
            return TrackedCall(merchant, card, now_s, True)
        tracked = TrackedCall(merchant, card, now_s, False)
        self._unreviewed.append(tracked)
        return tracked

    def end(self, tracked: TrackedCall, result: Result | None, now_s: float) -> None:
        """With no result, the call counts neither way."""
        if tracked.verdict is not None:
            return
        accepted = result is not None and result.outcome in _ACCEPTED
        verdict = tracked.verdict = _ANSWERED if accepted else _OURS if result is None else classify(result)
        took_s = now_s - tracked.started_s
        if verdict is not _OURS:
            self._window.count(tracked.merchant, accepted, int(took_s * 1_000))
        if verdict is _ANSWERED:
            self._usual_s += (took_s - self._usual_s) / 16
        if tracked.overdue and verdict is not CallVerdict.SILENT:  # slow, then, but not hanging
            self._streaks.pop(EVERYBODY, None)
            self._streaks.pop(tracked.merchant, None)
        if (tracked.is_probe and verdict is not _OURS) or (tracked.overdue and verdict is _ANSWERED):
            scope = EVERYBODY if EVERYBODY in self.breakers else tracked.merchant
            if scope in self.breakers and self.breakers[scope].record_probe(verdict is _ANSWERED, now_s):
                del self.breakers[scope]
                self._reset_streaks(scope)

    def discount_open_calls(self) -> None:
        """For when the CDE is not answering, which makes every provider look as if it hung."""
        for tracked in self._unreviewed:
            tracked.verdict = tracked.verdict or _OURS
        self._streaks.clear()

    def review(self, now_s: float) -> list[str]:
        """Reviews the calls that have ended or are overdue. Returns the scopes whose breaker that opened."""
        unreviewed = self._unreviewed
        overdue_if_before = now_s - min(max(self._usual_s * OVERDUE_FACTOR, MIN_OVERDUE_S), MAX_OVERDUE_S)
        while unreviewed:
            tracked = unreviewed.popleft()
            if tracked.verdict is _ANSWERED and not self._streaks:
                continue
            if tracked.verdict is None and tracked.started_s > overdue_if_before:
                unreviewed.appendleft(tracked)
                break
            self._update_streaks(tracked, now_s)
        if now_s - self._summarised_s >= SUMMARY_S:
            self._summarise(now_s)
        proved = [scope for scope, streak in self._streaks.items() if streak.is_proved(now_s)]
        if EVERYBODY in proved:
            proved = [EVERYBODY]
            self.breakers.clear()
        for scope in proved:
            self.breakers[scope] = OpenBreaker(now_s)
            self._reset_streaks(scope)
        return proved

    def _breaker(self, merchant: str) -> OpenBreaker | None:
        return self.breakers.get(EVERYBODY) or self.breakers.get(merchant)

    def _update_streaks(self, tracked: TrackedCall, now_s: float) -> None:
        tracked.overdue = tracked.verdict is None
        if tracked.verdict is _OURS or self._breaker(tracked.merchant):
            return
        for scope in (EVERYBODY,) if tracked.verdict is CallVerdict.BLAMED else (EVERYBODY, tracked.merchant):
            streak = self._streaks.get(scope)
            if tracked.verdict is not _ANSWERED:
                if streak is None:
                    most = SHARED_FAULTS_PER_MERCHANT if scope == EVERYBODY else None
                    streak = self._streaks[scope] = FailureStreak(now_s, most)
                streak.fault(tracked.merchant, tracked.card, now_s)
            elif streak is not None:
                streak.lead -= 1
                if streak.lead <= 0:
                    del self._streaks[scope]

    def _reset_streaks(self, scope: str) -> None:
        """Evidence starts afresh when a breaker opens or closes."""
        for each in list(self._streaks) if scope == EVERYBODY else (scope,):
            self._streaks.pop(each, None)

    def _summarise(self, now_s: float) -> None:
        self._summarised_s = now_s
        self.summary = summary = self._window.summarise(now_s)
        self._common = Candidate(self.provider, Availability.OK, summary.common.approval_bps, summary.common.latency_ms)
        self._own = {
            merchant: Candidate(self.provider, Availability.OK, figures.approval_bps, figures.latency_ms)
            for merchant, figures in summary.own.items()
        }
        self._streaks = {scope: each for scope, each in self._streaks.items() if not each.is_stale(now_s)}
        # A breaker that no payment comes to probe would otherwise stay open, and keep its alert firing, for ever.
        self.breakers = {
            scope: each for scope, each in self.breakers.items() if now_s < each.probe_at_s + STALE_AFTER_S
        }
