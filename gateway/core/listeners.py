"""Opens listening sockets, and checks beforehand that an address is free."""

import asyncio
import os
import socket
from collections.abc import Callable
from typing import Any

from gateway.core.errors import Refusal
from gateway.core.settings import SettingsError, host_and_port


async def open_listener(address: str, protocol: Callable[[], asyncio.Protocol], **options: Any) -> asyncio.Server:
    host, port = host_and_port(address)
    try:
        return await asyncio.get_running_loop().create_server(protocol, host, port, **options)
    except OSError as error:
        raise SettingsError(f"Cannot listen on {address}: {error.strerror}.") from None


def require_free(address: str, advice: str) -> None:
    """Workers bind with SO_REUSEPORT, so without this check they would silently share another program's port."""
    host, port = host_and_port(address)
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "Unknown host"
        raise Refusal(None, f"Cannot listen on {address}: {cause}. {advice}") from None
