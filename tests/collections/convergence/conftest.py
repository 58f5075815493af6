import itertools
from types import MappingProxyType

import pytest

from gateway.core.clock import Clock, iso
from tests.support.collections import collections_service

HOUR = 3_600_000


class ManualClock(Clock):
    """Moves only when it is told to, so that times can be compared exactly."""

    def now_ms(self):
        return 1_950_000_000_000 + self.offset_ms

    def now_us(self):
        return self.now_ms() * 1_000


class Lender:
    """A lender's systems, speaking to the service of one account."""

    FINDING = MappingProxyType({"by": "a reviewer", "reason": "The provider confirms that it took nothing."})

    def __init__(self, service, account="AB12345678"):
        self.service, self.account, self._ids = service, account, itertools.count()

    def path(self, period="2031-12"):
        return f"/v1/accounts/{self.account}/periods/{period}"

    def at(self, hours):
        return iso(ManualClock(hours * HOUR).now_ms())

    def wait_until(self, hours, ms=0):
        self.service.clock.offset_ms = hours * HOUR + ms

    async def signal(self, kind, attempt, **fields):
        return await self.service.post("/v1/payment-signals", {"type": kind, "attemptId": attempt} | fields)

    async def notify(self, attempt, period="2031-12", hours=0):
        where = {"accountId": self.account, "period": period}
        return await self.signal("AttemptNotified", attempt, attemptedAt=self.at(hours), **where)

    async def conclude(self, attempt, result):
        await self.signal("OutcomeReceived", attempt, result=result)
        return await self.signal("EntityUpdateConfirmed", attempt, appliedAt=self.at(0))

    async def clear(self, attempt, *doubts):
        return await self.service.call("POST", f"/v1/attempts/{attempt}/clearances", self.FINDING | {"doubts": doubts})

    async def ask(self, action, id=None, period="2031-12"):
        """None if it was permitted, or else the reason."""
        route, body = ("actions", {"action": action}) if action else ("inactivity-signals", {})
        body |= {"id": id or f"r{next(self._ids)}"}
        status, answer = await self.service.call("POST", f"{self.path(period)}/{route}", body)
        assert (status, answer["permitted"]) in ((201, True), (409, False)), answer
        return answer["reason"]


@pytest.fixture
def lender_at():
    return Lender


@pytest.fixture
async def lender(postgres):
    async with collections_service(postgres, clock=ManualClock()) as service:
        yield Lender(service)
