"""The histogram of request latency. An observation costs a lock and two system calls, so they are made in bulk."""

import asyncio
from bisect import bisect_right
from collections import defaultdict

from prometheus_client import Histogram

PUBLISH_AFTER_S = 0.1  # far sooner than the next scrape

_REQUESTS = Histogram(
    "tillgate_api_request_seconds",
    "Merchant API requests, and how long they took",
    ["method", "route", "status"],
    buckets=(0.005, 0.025, 0.1, 0.25, 1, 3, 8, 20),
)


class RequestTimes:
    def __init__(self) -> None:
        self._unpublished: dict[tuple[str, str, int], list[float]] = defaultdict(list)

    def observe(self, method: str, route: str, status: int, seconds: float) -> None:
        if not self._unpublished:
            asyncio.get_running_loop().call_later(PUBLISH_AFTER_S, self._publish)
        self._unpublished[method, route, status].append(seconds)

    def _publish(self) -> None:
        while self._unpublished:
            labels, times_s = self._unpublished.popitem()
            times_s.sort()
            # prometheus_client has no public way to observe many values at once.
            series, counted = _REQUESTS.labels(*labels), 0
            series._sum.inc(sum(times_s))
            for bound_s, bucket in zip(series._upper_bounds, series._buckets, strict=True):
                if (within := bisect_right(times_s, bound_s)) > counted:
                    bucket.inc(within - counted)
                    counted = within
