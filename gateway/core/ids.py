"""Object ids: a prefix, the business time of creation, the shard, and 64 random bits.

Ids sort by age, so one index serves look-up, paging and `created` filters. Whoever knows a payment
method's id can offer it in a checkout, so the random bits come from the operating system.
"""

import os
from array import array
from typing import NoReturn

from gateway.core.clock import Clock
from hotpath import pack_id, unpack_id

_RANDOM_POOL_BYTES = 4_096  # read at once, since a system call for each id would cost more than the rest of it
_random_pool: list[int] = []
os.register_at_fork(after_in_child=_random_pool.clear)


def new_id(prefix: str, clock: Clock, shard: int = 0) -> str:
    return id_at(prefix, clock.now_us(), shard)


def id_at(prefix: str, at_us: int, shard: int) -> str:
    while True:
        try:
            return pack_id(prefix, at_us, shard, _random_pool.pop())
        except IndexError:
            _random_pool.extend(array("Q", os.urandom(_RANDOM_POOL_BYTES)))


def child_id(prefix: str, parent_id: str, at_us: int) -> str:
    """An id on the same shard as its parent."""
    return id_at(prefix, at_us, (unpack_id(parent_id) or _not_an_id())[1])


def first_id_at(prefix: str, at_s: int) -> str:
    """Sorts before every id made in that second or later, and after every earlier one."""
    return pack_id(prefix, at_s * 1_000_000, 0, 0)


def created_ms(object_id: str) -> int:
    return (unpack_id(object_id) or _not_an_id())[0] // 1_000


def created_us(object_id: str) -> int:
    return (unpack_id(object_id) or _not_an_id())[0]


def _not_an_id() -> NoReturn:
    raise ValueError("not an id")


def shard_of(text: str) -> int | None:
    """None for any text that is not one of our ids."""
    parts = unpack_id(text) if text.isascii() and text.replace("_", "").isalnum() else None
    return None if parts is None else parts[1]
