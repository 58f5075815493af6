"""Asks a role's workers whether they are wholly well."""

import contextlib
import http.client
from collections.abc import Collection

import msgspec
from msgspec import Struct

from gateway.core.settings import host_and_port

PROBE_TIMEOUT_S = 2
PROBES_PER_WORKER = 4  # the system picks which worker gets a connection, so it takes a few to meet them all


class _Answer(Struct, frozen=True):
    ready: bool
    pid: int
    checks: dict[str, bool]
    started: bool = False  # which the first release does not say


class Readiness:
    """Remembers which processes have answered that they are ready with every check passing.

    While a store is closed some cannot be, so it is then enough that they have `just_started`.
    """

    def __init__(self, *, just_started: bool = False) -> None:
        self._just_started = just_started
        self.well: set[int] = set()

    def all_well(self, ops_listen: str, pids: Collection[int]) -> bool:
        for _ in range(PROBES_PER_WORKER * len(pids)):
            if self.well.issuperset(pids) or (answer := _ask(ops_listen)) is None:
                break
            if not (answer.started if self._just_started else answer.ready and all(answer.checks.values())):
                break
            self.well.add(answer.pid)
        return self.well.issuperset(pids)


def _ask(address: str) -> _Answer | None:
    connection = http.client.HTTPConnection(*host_and_port(address), timeout=PROBE_TIMEOUT_S)
    try:
        with contextlib.closing(connection):
            connection.request("GET", "/readyz")
            return msgspec.json.decode(connection.getresponse().read(), type=_Answer)
    except (OSError, http.client.HTTPException):
        return None
