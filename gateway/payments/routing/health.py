"""One worker's view of one provider: its figures, and the breakers that keep payments from it.

Calls are judged in the order in which they began, each when it has ended or has been out unusually long. So a hang
shows long before any deadline, and quick answers get no more say than slow ones.

Evidence from one merchant opens a breaker for that merchant alone. It takes three to open the one for everybody.
"""

from collections import deque
from enum import Enum

from msgspec import Struct

from adapters.vocabulary import Outcome, Reason, Result
from gateway.events.objects import Candidate, Standing
from gateway.payments.routing.breaker import FORGET_S, OpenBreaker, Suspicion
from gateway.payments.routing.window import Summary, Window

MIN_OVERDUE_S = 2.0  # above an ordinary authorization
MAX_OVERDUE_S = 6.0
OVERDUE_FACTOR = 3  # times the provider's usual latency
SHARED_FAULTS_PER_MERCHANT = 2  # so that a lead of five takes three merchants
SUMMARY_S = 1.0
EVERYBODY = "*"

_UNREACHABLE = frozenset({"connection_refused", "connect_timeout", "connect_failed", "tls_failed"})
_OUR_UNKNOWNS = frozenset({"cde_silent", "adapter_failed"})
_ACCEPTED = frozenset({Outcome.APPROVED, Outcome.PENDING})


class Verdict(Enum):
    ANSWERED = "answered"  # whatever it made of the card
    BLAMED = "blamed"  # it declined through its own fault. Failover covers that, so one merchant's prove nothing
    SILENT = "silent"  # it could not be reached, or gave no clear answer
    OURS = "ours"  # says nothing about the provider


_ANSWERED, _OURS = Verdict.ANSWERED, Verdict.OURS


class Watch(Struct, gc=False):
    """One call."""

    merchant: str
    card: str
    started_s: float
    is_probe: bool
    verdict: Verdict | None = None
    overdue: bool = False


def judge(result: Result) -> Verdict:
    if result.reason is Reason.NOT_SENT:
        return Verdict.SILENT if result.raw_code in _UNREACHABLE else _OURS
    if result.outcome is Outcome.UNKNOWN:
        return _OURS if result.raw_code in _OUR_UNKNOWNS else Verdict.SILENT
    if result.reason is Reason.UNSUPPORTED:
        return _OURS
    return Verdict.BLAMED if result.blames_provider else _ANSWERED


class Health:
    def __init__(self, provider: str) -> None:
        self.provider = provider
        self.summary = Summary()
        self.breakers: dict[str, OpenBreaker] = {}  # by merchant, or EVERYBODY
        self._suspicions: dict[str, Suspicion] = {}  # likewise
        self._window = Window()
        self._summarised_s = 0.0
        self._common = Candidate(provider)
        self._own: dict[str, Candidate] = {}
        self._unjudged: deque[Watch] = deque()
        self._usual_s = 0.0

    def as_seen_by(self, merchant: str, now_s: float) -> Candidate:
        seen = self._own.get(merchant, self._common)
        if self.breakers and (breaker := self._breaker(merchant)):
            standing = Standing.PROBE if now_s >= breaker.probe_at_s else Standing.OPEN
            return Candidate(self.provider, standing, seen.approval_bps, seen.latency_ms)
        return seen

    def singled_out(self) -> set[str]:
        """The merchants with figures or a breaker of their own. Only a review adds one."""
        return {*self._own, *self.breakers}

    def take_probe(self, merchant: str, now_s: float) -> None:
        if breaker := self._breaker(merchant):
            breaker.take_probe(now_s)

    def begin(self, merchant: str, card: str, now_s: float) -> Watch:
        if self.breakers and self._breaker(merchant):
            return Watch(merchant, card, now_s, True)
        watch = Watch(merchant, card, now_s, False)
        self._unjudged.append(watch)
        return watch

    def end(self, watch: Watch, result: Result | None, now_s: float) -> None:
        """With no result, the call counts neither way."""
        if watch.verdict is not None:
            return
        accepted = result is not None and result.outcome in _ACCEPTED
        verdict = watch.verdict = _ANSWERED if accepted else _OURS if result is None else judge(result)
        took_s = now_s - watch.started_s
        if verdict is not _OURS:
            self._window.count(watch.merchant, accepted, int(took_s * 1_000))
        if verdict is _ANSWERED:
            self._usual_s += (took_s - self._usual_s) / 16
        if watch.overdue and verdict is not Verdict.SILENT:  # slow, then, but not hanging
            self._suspicions.pop(EVERYBODY, None)
            self._suspicions.pop(watch.merchant, None)
        if (watch.is_probe and verdict is not _OURS) or (watch.overdue and verdict is _ANSWERED):
            scope = EVERYBODY if EVERYBODY in self.breakers else watch.merchant
            if scope in self.breakers and self.breakers[scope].hear_probe(verdict is _ANSWERED, now_s):
                del self.breakers[scope]
                self._forget(scope)

    def excuse(self) -> None:
        """For when the CDE is not answering, which makes every provider look as if it hung."""
        for watch in self._unjudged:
            watch.verdict = watch.verdict or _OURS
        self._suspicions.clear()

    def review(self, now_s: float) -> list[str]:
        """Judges the calls that are due, and returns for whom that opened a breaker."""
        unjudged = self._unjudged
        overdue_if_before = now_s - min(max(self._usual_s * OVERDUE_FACTOR, MIN_OVERDUE_S), MAX_OVERDUE_S)
        while unjudged:
            watch = unjudged.popleft()
            if watch.verdict is _ANSWERED and not self._suspicions:
                continue
            if watch.verdict is None and watch.started_s > overdue_if_before:
                unjudged.appendleft(watch)
                break
            self._weigh(watch, now_s)
        if now_s - self._summarised_s >= SUMMARY_S:
            self._summarise(now_s)
        proved = [scope for scope, suspicion in self._suspicions.items() if suspicion.is_proved(now_s)]
        if EVERYBODY in proved:
            proved = [EVERYBODY]
            self.breakers.clear()
        for scope in proved:
            self.breakers[scope] = OpenBreaker(now_s)
            self._forget(scope)
        return proved

    def _breaker(self, merchant: str) -> OpenBreaker | None:
        return self.breakers.get(EVERYBODY) or self.breakers.get(merchant)

    def _weigh(self, watch: Watch, now_s: float) -> None:
        watch.overdue = watch.verdict is None
        if watch.verdict is _OURS or self._breaker(watch.merchant):
            return
        for scope in (EVERYBODY,) if watch.verdict is Verdict.BLAMED else (EVERYBODY, watch.merchant):
            suspicion = self._suspicions.get(scope)
            if watch.verdict is not _ANSWERED:
                if suspicion is None:
                    most = SHARED_FAULTS_PER_MERCHANT if scope == EVERYBODY else None
                    suspicion = self._suspicions[scope] = Suspicion(now_s, most)
                suspicion.fault(watch.merchant, watch.card, now_s)
            elif suspicion is not None:
                suspicion.lead -= 1
                if suspicion.lead <= 0:
                    del self._suspicions[scope]

    def _forget(self, scope: str) -> None:
        """Evidence starts afresh when a breaker opens or closes."""
        for each in list(self._suspicions) if scope == EVERYBODY else (scope,):
            self._suspicions.pop(each, None)

    def _summarise(self, now_s: float) -> None:
        self._summarised_s = now_s
        self.summary = summary = self._window.summarise(now_s)
        self._common = Candidate(self.provider, Standing.OK, summary.common.approval_bps, summary.common.latency_ms)
        self._own = {
            merchant: Candidate(self.provider, Standing.OK, figures.approval_bps, figures.latency_ms)
            for merchant, figures in summary.own.items()
        }
        self._suspicions = {scope: each for scope, each in self._suspicions.items() if not each.is_stale(now_s)}
        # A breaker that nobody comes to probe would otherwise stay open, and alarm, for ever.
        self.breakers = {scope: each for scope, each in self.breakers.items() if now_s < each.probe_at_s + FORGET_S}
