"""The yardstick: an ordinary aiohttp handler, in one process, that answers a payment's POST with a constant."""

import asyncio
import contextlib
import os
import socket
import sys
import time
from collections import Counter
from collections.abc import Iterator

import uvloop
from aiohttp import web
from msgspec import Struct

from loadtests.generator import connected
from loadtests.harness.stack import ROOT
from loadtests.usage import cpu_s

CONNECTIONS = 64
WARM_UP_S = 0.5
MIN_BUSY = 0.9  # a handler that is idle for longer was waiting for the generator, or for another program

_ANSWER = b'{"id":"pi_constant","object":"payment_intent","status":"succeeded"}'


class Bare(Struct, frozen=True):
    rate: float  # for each second of the handler's CPU time, so that nothing else's slowness can lower it
    handler_busy: float  # the share of one core
    generator_busy: float


async def measure_bare(requests: Iterator[bytes], seconds: float) -> Bare:
    with socket.create_server(("127.0.0.1", 0), backlog=CONNECTIONS) as listener:
        url, descriptor = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        server = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", __name__, str(descriptor)),
            pass_fds=[descriptor],
            stdin=asyncio.subprocess.PIPE,
            cwd=ROOT,
        )
    try:
        async with connected(url, requests, CONNECTIONS, Counter()) as client:
            await client.flat_out(WARM_UP_S)  # which also waits for it to start
            with _on_separate_cores(server.pid):
                await client.flat_out(WARM_UP_S)
                handler_s, generator_s = cpu_s(server.pid), time.process_time()
                tally = await client.flat_out(seconds)
                handler_s, generator_s = cpu_s(server.pid) - handler_s, time.process_time() - generator_s
    finally:
        server.kill()
        await server.wait()
    if tally.errors:
        raise RuntimeError(f"The bare handler failed: {dict(tally.counts)}")
    return Bare(tally.counts.total() / handler_s, handler_s / tally.seconds, generator_s / tally.seconds)


@contextlib.contextmanager
def _on_separate_cores(handler_pid: int) -> Iterator[None]:
    """Linux tends to put two processes that wake each other on one core, which would flatter the ratio."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(handler_pid, {min(cores)})
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


async def _answer(request: web.Request) -> web.Response:
    await request.read()
    return web.Response(body=_ANSWER, content_type="application/json")


async def _serve(listener: socket.socket) -> None:
    app = web.Application()
    app.router.add_post("/v1/payment_intents", _answer)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    await asyncio.to_thread(sys.stdin.read)  # which ends if the load test dies


if __name__ == "__main__":
    uvloop.run(_serve(socket.socket(fileno=int(sys.argv[1]))))
