"""Runs one process of a role, with its logs, liveness, readiness, metrics, background tasks and graceful shutdown."""

import asyncio
import contextlib
import gc
import os
import resource
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any

import prometheus_client
import uvloop
from prometheus_client.multiprocess import MultiProcessCollector

from gateway.core.errors import Unavailable
from gateway.core.http import Request, Response, json_response, listen
from gateway.core.logs import log, start_logging
from gateway.core.periodic import JobStep, repeat
from gateway.core.routes import dispatch
from gateway.core.settings import METRICS_DIRECTORY_VARIABLE, Settings
from hotpath.scheduling import use_batch_scheduling

CHECK_TIMEOUT_S = 0.8  # under the one second that Kubernetes gives a probe
GC_THRESHOLD_OBJECTS = 50_000  # requests in flight hold more than the default, and make few cycles
BATCH_SLICE_NS = 10_000_000  # Linux grants the length from 6.12 on, and no larger a share of the CPU with it
MAX_OPEN_FILES = 65_536

_PASSING = prometheus_client.Gauge(
    "tillgate_check_passing", "0 while one of /readyz's checks fails", ["check"], multiprocess_mode="livemostrecent"
)

HealthCheck = Callable[[], Awaitable[object]]


class Role:
    """A running role's handle, with which its service registers health checks and starts background tasks."""

    def __init__(self, name: str, shares_ports: bool = False) -> None:
        self.name = name
        self.shares_ports = shares_ports
        self.started = False
        self.stopping = asyncio.Event()
        self.failed = False
        self._checks: dict[str, tuple[HealthCheck, str | None]] = {}

    def add_health_check(self, name: str, check: HealthCheck, *, need: str | None = None) -> None:
        """`check` fails by raising Unavailable.

        The role is ready only if, for each `need`, one of the checks with that need passes. A check with no `need` is
        only reported.
        """
        self._checks[name] = check, need

    @contextlib.asynccontextmanager
    async def background(self, work: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
        """Runs `work` until the block ends. If it crashes, the process drains and exits to be restarted."""
        task = asyncio.create_task(self._stop_on_crash(work))
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    @contextlib.asynccontextmanager
    async def repeating(self, step: JobStep, pause_s: float) -> AsyncIterator[None]:
        """Repeats `step` until the block ends, and lets the last call finish. `background` would cancel it."""
        ended = asyncio.Event()
        task = asyncio.create_task(self._stop_on_crash(repeat(step, pause_s, until=ended)))
        try:
            yield
        finally:
            ended.set()
            await task

    async def _stop_on_crash(self, work: Coroutine[Any, Any, object]) -> None:
        try:
            await work
        except Exception:  # noqa: BLE001 - a bug: it is logged and ends the process
            log.exception("background task failed")
            self.failed = True
            self.stopping.set()

    async def liveness(self, _request: Request, _id: str = "") -> Response:
        return json_response({"role": self.name, "pid": os.getpid()})

    async def readiness(self, _request: Request, _id: str = "") -> Response:
        checks = dict(self._checks)
        passed = dict(zip(checks, await asyncio.gather(*(_passes(c) for c, _ in checks.values())), strict=True))
        for name, result in passed.items():
            _PASSING.labels(name).set(result)
        needs = {need for _, need in checks.values() if need}
        met = {need for name, (_, need) in checks.items() if passed[name]}
        ready = self.started and not self.stopping.is_set() and needs <= met
        answer = {"ready": ready, "started": self.started, "pid": os.getpid(), "checks": passed}
        return json_response(answer, 200 if ready else 503)


Service = Callable[[Settings, Role], AbstractAsyncContextManager[object]]


async def _passes(check: HealthCheck) -> bool:
    try:
        await asyncio.wait_for(check(), CHECK_TIMEOUT_S)
    except (Unavailable, TimeoutError):
        return False
    return True


async def _metrics(role: Role, request: Request, _id: str) -> Response:
    await role.readiness(request)
    registry = prometheus_client.REGISTRY
    if METRICS_DIRECTORY_VARIABLE in os.environ:
        registry = prometheus_client.CollectorRegistry()
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    headers = {"Content-Type": prometheus_client.CONTENT_TYPE_PLAIN_0_0_4}
    return Response(body=prometheus_client.generate_latest(registry), headers=headers)


def run_role(
    name: str, service: Service, settings: Settings, ops_listen: str, *, workers: int = 1, batched: bool = False
) -> int:
    """Runs one worker of a role until SIGTERM or SIGINT, and returns its exit status.

    A `batched` role asks Linux for long time slices, so that it finishes an iteration of its event loop before it gives
    up a core. With the usual slices of a millisecond, much of each goes on refilling the processor's caches.
    """
    start_logging(name)
    if batched:
        use_batch_scheduling(BATCH_SLICE_NS)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, MAX_OPEN_FILES)), hard))

    async def main() -> int:
        role = Role(name, shares_ports=workers > 1)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, role.stopping.set)
        ops = dispatch(
            [
                ("GET", "/healthz", role.liveness),
                ("GET", "/readyz", role.readiness),
                ("GET", "/metrics", partial(_metrics, role)),
            ]
        )
        async with listen(ops_listen, ops, shared=role.shares_ports), service(settings, role):
            gc.freeze()
            gc.set_threshold(GC_THRESHOLD_OBJECTS)
            role.started = True
            log.info("ready", pid=os.getpid())
            await role.stopping.wait()
            log.info("draining")
        log.info("stopped")
        return int(role.failed)

    return uvloop.run(main())
