"""Starts child processes, restarts those that die, and stops them in order. None outlives its supervisor."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec import Struct
from prometheus_client.multiprocess import mark_process_dead

from gateway.core import reaper
from gateway.core.errors import Unavailable
from gateway.core.settings import METRICS_DIRECTORY_VARIABLE

POLL_S = 0.05
START_TIMEOUT_S = 120  # PostgreSQL may have a few gigabytes of log to replay
STOP_TIMEOUT_S = 28  # a role drains for 25 s, and Kubernetes kills at 30
STEADY_AFTER_S = 5  # a child that lived this long is restarted at once
FIRST_BACKOFF_S = 0.1
MAX_BACKOFF_S = 5

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl


class Program(Struct, frozen=True):
    name: str  # the workers of one role share it
    argv: tuple[str, ...]
    env: dict[str, str]
    log: Path | None = None  # None keeps the supervisor's own output
    cwd: Path | None = None
    stage: int = 0  # lower stages have ended before higher ones are told to stop
    stop_signal: int = signal.SIGTERM
    abort_signal: int = signal.SIGKILL


class Child:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.process: subprocess.Popen[bytes]
        self.started_at = 0.0
        self.backoff_s = 0.0
        self.restart_at: float | None = None  # set while it is dead
        self.restarts = 0


class Interrupted(Exception):
    """A stop was asked for while something was still starting."""


class Supervisor:
    """Use it from the main thread. `lock`, a file descriptor, stays open until the last child has gone."""

    def __init__(self, lock: int | None = None) -> None:
        self.children: list[Child] = []
        self.stop_requests = 0
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", reaper.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=() if lock is None else (lock,),
            start_new_session=True,
        )

    def __enter__(self) -> "Supervisor":
        return self

    def __exit__(self, *_: object) -> None:
        for stage in sorted({child.program.stage for child in self.children}):
            self._stop([child for child in self.children if child.program.stage == stage])
        self._reaper.communicate()

    def stop_on_signals(self) -> None:
        """The first signal asks for an orderly stop, and a third for one that does not wait."""

        def note(*_: object) -> None:
            self.stop_requests += 1

        signal.signal(signal.SIGINT, note)
        signal.signal(signal.SIGTERM, note)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
            signal.signal(signal.SIGHUP, note)

    def start(self, program: Program) -> Child:
        child = Child(program)
        self._spawn(child)
        self.children.append(child)
        return child

    def run(self, programs: Iterable[Program]) -> None:
        """Runs one-off programs side by side, each to a successful end."""
        running = [self.start(program) for program in programs]
        while any(child.process.poll() is None for child in running):
            self._pause()
        for child in running:
            self._unregister(child)
            self.children.remove(child)
        for child in running:
            if child.process.returncode:
                raise Unavailable(_describe_failure(child))

    def wait_until(self, ready: Callable[[], bool], what: str) -> None:
        """For start-up, when a child that dies is an error and is not restarted."""
        deadline = time.monotonic() + START_TIMEOUT_S
        while not ready():
            for child in self.children:
                if child.process.poll() is not None:
                    raise Unavailable(_describe_failure(child))
            if time.monotonic() > deadline:
                raise Unavailable(f"{what} was not ready within {START_TIMEOUT_S} s.")
            self._pause()

    def supervise(
        self,
        died: Callable[[Child], None],
        restarted: Callable[[Child], None],
        on_tick: Callable[[], None] = lambda: None,
    ) -> None:
        """Keeps every child running until a stop is asked for. `on_tick` is called often, and must be brief."""
        while not self.stop_requests:
            on_tick()
            for child in self.children:
                now = time.monotonic()
                if child.restart_at is None and child.process.poll() is not None:
                    self._unregister(child)
                    longer = min(max(2 * child.backoff_s, FIRST_BACKOFF_S), MAX_BACKOFF_S)
                    child.backoff_s = 0 if now - child.started_at > STEADY_AFTER_S else longer
                    child.restart_at = now + child.backoff_s
                    died(child)
                if child.restart_at is not None and child.restart_at <= now:
                    self._spawn(child)
                    child.restarts += 1
                    restarted(child)
            time.sleep(POLL_S)

    def _pause(self) -> None:
        if self.stop_requests:
            raise Interrupted
        time.sleep(POLL_S)

    def _spawn(self, child: Child) -> None:
        program = child.program

        def register() -> None:  # runs in the child, so there is no moment at which the reaper does not know of it
            self._tell_reaper(child, os.getpid())
            _prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(program.abort_signal))  # in case the reaper is killed too

        with program.log.open("ab") if program.log else contextlib.nullcontext() as log:
            try:
                child.process = _launch(program, log.fileno() if log else None, register)
            except OSError:
                self._tell_reaper(child, 0)
                raise
        child.started_at, child.restart_at = time.monotonic(), None

    def _tell_reaper(self, child: Child, pid: int) -> None:
        assert self._reaper.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            os.write(self._reaper.stdin.fileno(), b"%d %d %d\n" % (id(child), pid, child.program.abort_signal))

    def _unregister(self, child: Child) -> None:
        self._tell_reaper(child, 0)
        if directory := child.program.env.get(METRICS_DIRECTORY_VARIABLE):
            mark_process_dead(child.process.pid, directory)  # type: ignore[no-untyped-call]

    def _stop(self, children: list[Child]) -> None:
        for child in children:
            child.process.send_signal(child.program.stop_signal)
            child.process.send_signal(signal.SIGCONT)
        deadline = time.monotonic() + STOP_TIMEOUT_S
        # Wrappers such as `timeout` deliver one signal twice, so two do not yet mean impatience.
        while time.monotonic() < deadline and self.stop_requests < 3:
            if all(child.process.poll() is not None for child in children):
                break
            time.sleep(POLL_S / 5)
        for child in children:
            child.process.send_signal(child.program.abort_signal)
            try:
                child.process.wait(reaper.ABORT_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                child.process.kill()
                child.process.wait()
            self._unregister(child)


def _launch(program: Program, output: int | None, register: Callable[[], None]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        program.argv,
        env=program.env,
        cwd=program.cwd,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        start_new_session=True,  # or Ctrl-C would reach every child at once
        restore_signals=False,  # SIGPIPE must not end a child that finds the reaper gone
        preexec_fn=register,
    )


def describe_exit(child: Child) -> str:
    status = child.process.returncode or 0
    how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
    return f"{child.program.name} (pid {child.process.pid}) {how}"


def _describe_failure(child: Child) -> str:
    if child.program.log is None:
        return f"{describe_exit(child)}."
    with child.program.log.open("rb") as log:
        log.seek(max(0, child.program.log.stat().st_size - 1_000))
        last = log.read().decode(errors="replace").strip().splitlines()[-3:]
    return "\n  ".join([f"{describe_exit(child)}. {child.program.log} ends:", *last])
