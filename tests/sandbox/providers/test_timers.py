import asyncio
import random
import time

from gateway.sandbox.providers.provider_routes import SharedTimers


async def test_no_timer_fires_early_and_canceling_one_affects_no_other():
    timers, draw, start = SharedTimers(), random.Random(0), time.monotonic()

    async def lateness(due):
        await timers.at(due)
        return time.monotonic() - due

    waits = [asyncio.create_task(lateness(start + draw.uniform(-0.01, 0.05))) for _ in range(500)]
    await asyncio.sleep(0)
    for wait in waits[::2]:
        wait.cancel()
    assert min(await asyncio.gather(*waits[1::2])) >= 0
