"""Which port each listener of a stack has, and how to find a free block of them."""

import contextlib
import random
import socket
from collections.abc import Iterator

from gateway.core.errors import Refusal

HOST = "127.0.0.1"
DEFAULT_PORT = 8700
BLOCK_PORTS = 100

# Counted from the stack's first port. "api.ops" is the setting `ops_listen` of [api].
ROLE_OFFSETS = {
    "api": 0,
    "cde": 1,
    "sandbox": 2,
    "collections": 3,
    "console": 4,
    "sandbox.shop": 9,
    "api.internal": 10,
    "cde.link": 11,
    "api.ops": 20,
    "cde.ops": 21,
    "sandbox.ops": 22,
    "resolver.ops": 23,
    "scheduler.ops": 24,
    "dispatcher.ops": 25,
    "poster.ops": 26,
    "relay.ops": 27,
    "collections.ops": 30,
    "console.ops": 31,
}
SERVER_OFFSETS = {"redis": 40, "cde_redis": 41, "postgres": 50}  # each further shard's cluster follows the last

# Below the ports that systems hand to outgoing connections, one of which could take a port during a restart.
_BLOCKS = range(10_000, 32_000, BLOCK_PORTS)


@contextlib.contextmanager
def free_block() -> Iterator[int]:
    """The first port of a free block. Listening on its last port keeps other stacks from choosing it."""
    for first in random.SystemRandom().sample(_BLOCKS, len(_BLOCKS)):
        with contextlib.ExitStack() as held:
            try:
                held.enter_context(socket.create_server((HOST, first + BLOCK_PORTS - 1)))
                for port in range(first, first + BLOCK_PORTS - 1):
                    socket.create_server((HOST, port)).close()
            except OSError:
                continue
            yield first
            return
    raise Refusal(None, f"No {BLOCK_PORTS} ports in a row are free between {_BLOCKS.start} and {_BLOCKS.stop}.")
