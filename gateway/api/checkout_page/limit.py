"""Bounds the time that one worker gives to hosted pages. They take none of the places that admit payments."""

from collections import Counter

WORK_MS_PER_S = 300  # so that payments keep most of the worker. It is about 150 pages
LINK_WORK_MS_PER_S = 75  # dozens of tabs of one session, so that one link cannot use up everybody's share
IDLE_WORK_MS_PER_S = 150  # beyond this, a tab that only checks for news gives way to buyers who are waiting
REQUEST_MS = 1  # what a request and its two reads cost at most, before any rendering


class PageLimit:
    def __init__(self) -> None:
        self._second = 0
        self._spent_ms = 0
        self._by_link: Counter[str] = Counter()

    def admits(self, link: str, now_s: float, *, idle: bool = False) -> bool:
        if passed := int(now_s) - self._second:
            # Pages that were admitted together are charged only as they render, so an excess is carried forward.
            self._spent_ms = max(self._spent_ms - passed * WORK_MS_PER_S, 0)
            self._second, self._by_link = int(now_s), Counter()
        most_ms = IDLE_WORK_MS_PER_S if idle else WORK_MS_PER_S
        if self._spent_ms >= most_ms or self._by_link[link] >= LINK_WORK_MS_PER_S:
            return False
        self.charge(link, REQUEST_MS)
        return True

    def charge(self, link: str, work_ms: int) -> None:
        self._spent_ms += work_ms
        self._by_link[link] += work_ms
