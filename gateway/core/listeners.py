"""Binds a listening socket. An address that cannot be used is a fault in the settings."""

import asyncio
from collections.abc import Callable
from typing import Any

from gateway.core.settings import SettingsError, host_and_port


async def open_listener(address: str, protocol: Callable[[], asyncio.Protocol], **options: Any) -> asyncio.Server:
    host, port = host_and_port(address)
    try:
        return await asyncio.get_running_loop().create_server(protocol, host, port, **options)
    except OSError as error:
        raise SettingsError(f"Cannot listen on {address}: {error.strerror}.") from None
