"""A provider's approval rate and latency over the last five minutes, measured so that no one merchant skews them."""

from collections import deque

from msgspec import Struct

SLICE_S = 30.0
SLICES = 10
MIN_ATTEMPTS = 50  # with fewer, a rate is mostly chance


class CallCounts(Struct, gc=False):
    attempts: int = 0
    approvals: int = 0
    latency_ms: int = 0  # their sum

    def add(self, other: "CallCounts", sign: int = 1) -> None:
        self.attempts += sign * other.attempts
        self.approvals += sign * other.approvals
        self.latency_ms += sign * other.latency_ms


class HealthFigures(Struct, frozen=True, gc=False):
    """None while there are too few attempts to tell."""

    approval_bps: int | None = None
    latency_ms: int | None = None


class HealthSummary(Struct, frozen=True):
    """Each figure leaves out the merchant that drags it down most, except in what that merchant itself sees."""

    overall: HealthFigures = HealthFigures()
    common: HealthFigures = HealthFigures()
    own: dict[str, HealthFigures] = {}


class RollingWindow:
    def __init__(self) -> None:
        self._fresh: dict[str, CallCounts] = {}  # since the last summary
        self._slices: deque[tuple[float, dict[str, CallCounts]]] = deque()
        self._totals: dict[str, CallCounts] = {}
        self._whole = CallCounts()  # the sum of the totals

    def count(self, merchant: str, approved: bool, latency_ms: int) -> None:
        counts = self._fresh.get(merchant)
        if counts is None:
            counts = self._fresh[merchant] = CallCounts()
        counts.attempts += 1
        counts.approvals += approved
        counts.latency_ms += latency_ms

    def summarise(self, now_s: float) -> HealthSummary:
        self._roll(now_s)
        totals, whole = self._totals, self._whole
        overall = _figures(whole)
        if overall.approval_bps is None:
            return HealthSummary()
        # Each is how far a merchant is from the pool's rate, times its attempts.
        attempts, approvals, latency_ms = whole.attempts, whole.approvals, whole.latency_ms
        declines = [each.attempts * approvals - each.approvals * attempts for each in totals.values()]
        delays = [each.latency_ms * attempts - each.attempts * latency_ms for each in totals.values()]
        merchants = list(totals)
        declined, slow = merchants[declines.index(max(declines))], merchants[delays.index(max(delays))]
        common = HealthFigures(_figures(whole, totals[declined]).approval_bps, _figures(whole, totals[slow]).latency_ms)
        own = {
            merchant: HealthFigures(
                (overall if merchant == declined else common).approval_bps,
                (overall if merchant == slow else common).latency_ms,
            )
            for merchant in (declined, slow)
        }
        return HealthSummary(overall, common, own)

    def _roll(self, now_s: float) -> None:
        while self._slices and now_s - self._slices[0][0] >= SLICE_S * SLICES:
            for merchant, counts in self._slices.popleft()[1].items():
                self._whole.add(counts, -1)
                self._totals[merchant].add(counts, -1)
                if not self._totals[merchant].attempts:
                    del self._totals[merchant]
        if not self._slices or now_s - self._slices[-1][0] >= SLICE_S:
            self._slices.append((now_s, {}))
        latest, totals = self._slices[-1][1], self._totals
        for merchant, counts in self._fresh.items():
            self._whole.add(counts)
            totals.setdefault(merchant, CallCounts()).add(counts)
            if latest.setdefault(merchant, counts) is not counts:
                latest[merchant].add(counts)
        self._fresh = {}


def _figures(whole: CallCounts, without: CallCounts | None = None) -> HealthFigures:
    rest = CallCounts(whole.attempts, whole.approvals, whole.latency_ms)
    rest.add(without or CallCounts(), -1)
    if rest.attempts < MIN_ATTEMPTS:
        return HealthFigures()
    return HealthFigures(rest.approvals * 10_000 // rest.attempts, rest.latency_ms // rest.attempts)
