"""A circuit breaker's two halves: the streak of failures that opens it, and the probes that close it again."""

from collections import Counter, deque

MIN_LEAD = 5  # how far faults must outnumber answers
CONFIRM_S = 1.5  # a stall of our own, such as the vault's three-second time-out, shows itself within this
MIN_CARDS = 5  # faults on fewer cards may be due to those cards, unless they come as a burst:
BURST_CALLS = 20
BURST_S = 10.0
STALE_AFTER_S = 300.0
FIRST_COOLDOWN_S = 2.0
MAX_COOLDOWN_S = 8.0  # each probe risks a real payment, and each cooldown delays the provider's return
PROBES_TO_CLOSE = 2


class FailureStreak:
    """A run of calls in which faults have outnumbered answers from the start."""

    def __init__(self, now_s: float, most_per_merchant: int | None = None) -> None:
        self.lead = 0
        self._since_s = now_s
        self._most_per_merchant = most_per_merchant
        self._by_merchant: Counter[str] = Counter()
        self._cards: set[str] = set()
        self._faults_s = deque([now_s], maxlen=BURST_CALLS + 1)

    def fault(self, merchant: str, card: str, now_s: float) -> None:
        self._by_merchant[merchant] += 1
        if self._most_per_merchant is None or self._by_merchant[merchant] <= self._most_per_merchant:
            self.lead += 1
        if len(self._cards) < MIN_CARDS:
            self._cards.add(card)
        self._faults_s.append(now_s)

    def is_proved(self, now_s: float) -> bool:
        faults_s = self._faults_s
        is_burst = len(faults_s) > BURST_CALLS and faults_s[-1] - faults_s[1] <= BURST_S
        is_wide = is_burst or len(self._cards) >= MIN_CARDS
        return is_wide and self.lead >= MIN_LEAD and now_s - self._since_s >= CONFIRM_S

    def is_stale(self, now_s: float) -> bool:
        return now_s - self._faults_s[-1] > STALE_AFTER_S


class OpenBreaker:
    """Lets one payment through as a probe after each cooldown. A probe counts as failed until it is answered."""

    def __init__(self, now_s: float) -> None:
        self.probe_at_s = now_s + FIRST_COOLDOWN_S
        self._cooldown_s = FIRST_COOLDOWN_S
        self._passed = 0

    def take_probe(self, now_s: float) -> None:
        self._cooldown_s = min(self._cooldown_s * 2, MAX_COOLDOWN_S)
        self.probe_at_s = now_s + self._cooldown_s

    def record_probe(self, answered: bool, now_s: float) -> bool:
        """Returns True if the breaker should now close."""
        self._passed = self._passed + 1 if answered else 0
        if answered:
            self.probe_at_s = now_s
        return self._passed >= PROBES_TO_CLOSE
