"""Makes many merchants in one process. Run as a script, it uses the code of the checkout that is on its path."""

import asyncio
import sys
from pathlib import Path

import msgspec

from gateway.core.settings_file import load_settings
from gateway.merchants.onboarding import create_merchant
from gateway.storage.stores import control_database


async def create_merchants(settings, count):
    async with control_database(settings) as control:
        return [await create_merchant(control, settings, "A shop") for _ in range(count)]


if __name__ == "__main__":
    made = asyncio.run(create_merchants(load_settings(Path(sys.argv[1])), int(sys.argv[2])))
    sys.stdout.buffer.write(msgspec.json.encode(made))
