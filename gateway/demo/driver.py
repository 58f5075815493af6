"""The demo's own stack, reached only as a user reaches one: by its commands and over HTTP."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import orjson
from msgspec import Struct

from gateway.core.errors import Refusal, Unavailable
from gateway.core.settings import CONSUMERS
from gateway.core.supervisor import Interrupted, Program, Supervisor
from gateway.dev.files import write_private
from gateway.dev.folder import SETTINGS_FILE, STACK_FILE

TIMEOUT_S = 90  # for anything that takes a second or two on an idle machine
POLL_S = 0.2

T = TypeVar("T")

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class ExpectationFailed(Refusal):
    def __init__(self, claim: str, found: object) -> None:
        super().__init__(None, f"The demo went wrong. It should be so that {claim}, but it found: {found}")


class DemoReply(Struct, frozen=True):
    status: int  # HTTP's, or a command's exit status
    body: Any  # its JSON
    error: str = ""


class DemoStack:
    def __init__(self, supervisor: Supervisor, folder: Path) -> None:
        self.folder = folder
        self._supervisor = supervisor
        # The reader's own settings and operator credential belong to another installation.
        self._env = {key: value for key, value in os.environ.items() if not key.startswith("TILLGATE_")}
        # The demo waits for the log's consumers, so on a busy machine it would crawl if they were throttled.
        write_private(folder / SETTINGS_FILE, msgspec.toml.encode({role: {"nice": 0} for role in CONSUMERS}))
        dev = self._argv("dev", "--port", "0", "--workers", "1")
        supervisor.start(Program("dev", dev, self._env, folder / "dev.log", folder, abort_signal=signal.SIGTERM))
        supervisor.wait_until((folder / STACK_FILE).exists, "The demo's stack")
        self.info: dict[str, Any] = orjson.loads((folder / STACK_FILE).read_bytes())

    def _argv(self, *arguments: str) -> tuple[str, ...]:
        return sys.executable, "-m", "gateway.cli", *arguments, "--config", str(self.folder / SETTINGS_FILE)

    def try_run(self, *arguments: str) -> DemoReply:
        """Runs a command that may be refused. Files are named from the stack's folder."""
        argv = self._argv(*arguments, "--json")
        done = subprocess.run(argv, cwd=self.folder, env=self._env, input="", capture_output=True, text=True)
        if self._supervisor.stop_requests:
            raise Interrupted
        error = done.stderr.removeprefix("tillgate: ").strip()
        return DemoReply(done.returncode, orjson.loads(done.stdout or "null"), error)

    def run(self, *arguments: str) -> Any:
        if (answer := self.try_run(*arguments)).status:
            raise ExpectationFailed(f"`tillgate {' '.join(arguments)}` succeeds", answer.error or answer.body)
        return answer.body

    def try_call(
        self, service: str, method: str, path: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> DemoReply:
        """Makes a request that may be refused. `service` is `api`, `collections` or `sandbox`."""
        key = self.info["collections_key"] if service == "collections" else self.info["merchant"]["secret_key"]
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json", **(headers or {})}
        data = None if body is None else orjson.dumps(body)
        request = urllib.request.Request(self.info[service] + path, data, headers, method=method)
        try:
            with _DIRECT.open(request, timeout=TIMEOUT_S) as response:
                return DemoReply(response.status, orjson.loads(response.read()))
        except urllib.error.HTTPError as refused:
            with refused:
                return DemoReply(refused.code, orjson.loads(refused.read()))
        except OSError as error:
            raise Unavailable(f"The demo's {service} did not answer {method} {path}: {error}") from None

    def call(self, service: str, method: str, path: str, body: object = None) -> Any:
        if (answer := self.try_call(service, method, path, body)).status >= 300:
            raise ExpectationFailed(f"{method} {path} succeeds", answer.body)
        return answer.body

    def get(self, path: str) -> Any:
        return self.call("api", "GET", path)


@contextlib.contextmanager
def start_demo_stack() -> Iterator[DemoStack]:
    with tempfile.TemporaryDirectory(prefix="tillgate-demo-") as folder, Supervisor() as supervisor:
        supervisor.stop_on_signals()
        yield DemoStack(supervisor, Path(folder).resolve())


def expect(claim: str, found: object, expected: object) -> None:
    if found != expected:
        raise ExpectationFailed(claim, found)


def wait_for(claim: str, read: Callable[[], T], holds: Callable[[T], object]) -> T:
    """Polls `read` until its result `holds`, and returns that result."""
    deadline = time.monotonic() + TIMEOUT_S
    while not holds(found := read()):
        if time.monotonic() > deadline:
            raise ExpectationFailed(claim, found)
        time.sleep(POLL_S)
    return found
