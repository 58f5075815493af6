"""The scheduler's count of elevations, which somebody has to review. Commands elevate too, so it reads the trail."""

from prometheus_client import Gauge

from gateway.storage.database import Database

EVERY_S = 60

_ELEVATIONS = Gauge("tillgate_elevations_last_day", "Times that operators lifted the mask in the last 24 hours")
_COUNT = """
SELECT count(*) FROM audit_trail WHERE action = 'elevation.begin' AND at_ms > (SELECT business_now_ms() - 86400000)
"""


async def count_elevations(control: Database) -> None:
    _ELEVATIONS.set(await control.value(_COUNT))
