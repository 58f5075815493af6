"""Runs a function in a copy of this process, which spares it the half second that importing the libraries takes."""

import gc
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Mapping

POLL_S = 0.01


class Fork:
    """Looks like the `subprocess.Popen` of a program in a session of its own. The parent must have no event loop."""

    def __init__(
        self, main: Callable[[], object], env: Mapping[str, str], output: int | None, first: Callable[[], None]
    ) -> None:
        self.returncode: int | None = None
        sys.stdout.flush()
        self.pid = os.fork()
        if self.pid == 0:
            status = 1
            try:
                _detach(env, output, first)
                main()
                status = 0
            except SystemExit as end:
                status = end.code if isinstance(end.code, int) else int(end.code is not None)
            except BaseException:  # noqa: BLE001 - as the interpreter itself would report it
                traceback.print_exc()
            finally:
                os._exit(status)  # the parent's `with` blocks are on this stack, and must not be left

    def poll(self) -> int | None:
        if self.returncode is None and (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            self.returncode = os.waitstatus_to_exitcode(ended[1])
        return self.returncode

    def wait(self, timeout: float = float("inf")) -> int:
        deadline = time.monotonic() + timeout
        while (status := self.poll()) is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(str(self.pid), timeout)
            time.sleep(POLL_S)
        return status

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


def _detach(env: Mapping[str, str], output: int | None, first: Callable[[], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    os.setsid()
    first()
    os.environ.clear()
    os.environ.update(env)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if output is not None:
        os.dup2(output, 1)
        os.dup2(output, 2)
    gc.freeze()  # or an object of the parent's could be collected, and close a descriptor that is in use again
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
