"""Bounds the work that one worker does for hosted pages. They take none of the places that admit payments."""

from collections import Counter

REQUESTS_PER_S = 500  # about a third of a worker's time
LINK_REQUESTS_PER_S = 25  # dozens of tabs of one session, so that one link cannot use up everybody's share
IDLE_REQUESTS_PER_S = 250  # beyond these, a tab that only checks for news gives way to buyers who are waiting
ITEMS_PER_REQUEST = 5  # rendering this many items costs about as much as a request


class PageLimit:
    def __init__(self) -> None:
        self._second = 0
        self._total = 0
        self._by_link: Counter[str] = Counter()

    def admits(self, link: str, now_s: float, *, idle: bool = False) -> bool:
        if int(now_s) != self._second:
            self._second, self._total, self._by_link = int(now_s), 0, Counter()
        most = IDLE_REQUESTS_PER_S if idle else REQUESTS_PER_S
        if self._total >= most or self._by_link[link] >= LINK_REQUESTS_PER_S:
            return False
        self._count(link, 1)
        return True

    def count_items(self, link: str, items: int) -> None:
        self._count(link, items // ITEMS_PER_REQUEST)

    def _count(self, link: str, requests: int) -> None:
        self._total += requests
        self._by_link[link] += requests
