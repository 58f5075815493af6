"""Runs the real `tillgate dev` for a test, and reaches into it as a user or an operator would."""

import asyncio
import contextlib
import ctypes
import json
import os
import shutil
import signal as signals
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import asyncpg
import msgspec

from gateway.core.clock import parse_duration_ms
from gateway.core.errors import Unavailable
from gateway.core.settings import CONSUMERS
from gateway.core.settings_file import load_settings
from gateway.dev.programs import server_programs
from gateway.dev.readiness import Readiness
from gateway.storage.business_time import advance
from gateway.storage.stores import control_database
from loadtests.harness.commands import run_command
from loadtests.harness.merchants import create_merchants

ROOT = Path(__file__).resolve().parents[2]
TILLGATE = (sys.executable, "-m", "gateway.cli")
WAIT_TIMEOUT_S = 90

_LIBC, _PR_SET_PDEATHSIG = ctypes.CDLL(None), 1
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def tillgate(*args, check=True, input=None, env=None, timeout_s=WAIT_TIMEOUT_S):
    """Runs one command to its end."""
    done = run_command(list(map(str, args)), _environment(env), ROOT, input or "", timeout_s)
    assert not check or done.returncode == 0, f"{args} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done


def wait_for(condition, timeout_s=WAIT_TIMEOUT_S):
    """The first true value that `condition` gives."""
    deadline, pause_s = time.monotonic() + timeout_s, 0.02
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not so after {timeout_s} s"
        time.sleep(pause_s := min(pause_s * 1.5, 0.25))  # asking takes CPU from what is waited for
    return value


def _run(coroutine):
    with ThreadPoolExecutor(1) as thread:  # so that async tests can call it too
        return thread.submit(asyncio.run, coroutine).result()


async def _until_connected(database):
    """A role's time limit for connecting is too short for a machine that other tests are filling."""
    async with asyncio.timeout(WAIT_TIMEOUT_S):
        while True:
            with contextlib.suppress(Unavailable):
                return await database.ping()
            await asyncio.sleep(0.3)


def _environment(added):
    # Loading the system's certificates is a fifth of each process's start, and a test reaches only loopback.
    server_programs()  # the one download that needs them
    return os.environ | {"SSL_CERT_FILE": os.devnull} | (added or {})


def _end_with_parent():
    """So that a test run that is killed leaves no stack behind."""
    _LIBC.prctl(_PR_SET_PDEATHSIG, signals.SIGTERM.value)


def get(url):
    with _direct.open(url, timeout=30) as response:
        return response.read().decode()


class Stack:
    """`with Stack() as stack`. Inside the block, `stop()` and `start()` restart it on the same data.

    `settings` is any part of a settings file, as a dict. `env` is added to every process's environment.
    The log's consumers lower their priority only if `giving_way`, since other tests would keep them from the CPU.
    """

    def __init__(
        self,
        shards=None,
        workers=1,
        settings=None,
        env=None,
        dir=None,
        port=0,
        command=TILLGATE,
        cwd=ROOT,
        giving_way=False,
    ):
        settings = settings or {}
        if not giving_way:
            settings = settings | {role: {"nice": 0} | settings.get(role, {}) for role in CONSUMERS}
        self.shards, self.workers, self.port = shards, workers, port
        self.env = env or {}
        self.process = None
        self._own_settings, self._dir, self._command, self._cwd = settings, dir, command, cwd
        self._killed = set()

    def __enter__(self):
        self._scratch = Path(tempfile.mkdtemp(prefix="tillgate-"))
        self.dir = Path(self._dir or self._scratch / "stack")
        self.config = self.dir / "tillgate.toml"
        try:
            if self._own_settings:
                self.dir.mkdir(parents=True, exist_ok=True)
                self.config.write_bytes(msgspec.toml.encode(self._own_settings))
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        try:
            self.stop()
        finally:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def start(self):
        options = {"--dir": self.dir, "--port": self.port, "--shards": self.shards, "--workers": self.workers}
        arguments = [str(word) for option in options.items() if option[1] is not None for word in option]
        stale = self._info_if_any()
        with (self._scratch / "output").open("w") as output:
            self.process = subprocess.Popen(
                [*self._command, "dev", *arguments],
                cwd=self._cwd,
                env=_environment(self.env),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                preexec_fn=_end_with_parent,
            )
        wait_for(lambda: self.process.poll() is not None or self._info_if_any() not in (None, stale))
        assert self.process.poll() is None, f"dev did not start:\n{self.output()}"

    def stop(self, signal=signals.SIGTERM):
        """Signals dev itself, and returns its exit status."""
        if self.process is None:
            return None
        self.process.send_signal(signal)
        try:
            return self.process.wait(WAIT_TIMEOUT_S)
        finally:
            self.process.kill()

    def _info_if_any(self):
        try:
            return self.info
        except FileNotFoundError:
            return None

    @property
    def info(self):
        return json.loads((self.dir / "stack.json").read_text())

    @property
    def settings(self):
        return load_settings(self.config)

    @property
    def api(self):
        return self.info["api"]

    @property
    def cde(self):
        return self.info["cde"]

    @property
    def sandbox(self):
        return self.info["sandbox"]

    def cli(self, *args, check=True, input=None, timeout_s=WAIT_TIMEOUT_S):
        return tillgate("--config", self.config, *args, check=check, input=input, env=self.env, timeout_s=timeout_s)

    def cli_json(self, *args):
        return json.loads(self.cli(*args, "--json").stdout)

    def advance(self, duration):
        """As `tillgate sandbox advance`, without the second that starting a command takes."""
        self._in_control(lambda control: advance(self.settings, control, parse_duration_ms(duration)))

    def new_merchant(self):
        """As `tillgate merchants create --json`."""
        return self.new_merchants(1)[0]

    def new_merchants(self, count):
        return msgspec.to_builtins(_run(create_merchants(self.settings, count)))

    def _in_control(self, work):
        async def run():
            async with control_database(self.settings) as control:
                await _until_connected(control)
                return await work(control)

        return _run(run())

    def client(self, secret_key=None, **options):
        import stripe  # slow to import, and most test files never need it

        stripe.enable_telemetry = False
        options = {"base_addresses": {"api": self.api}, "max_network_retries": 0} | options
        return stripe.StripeClient(secret_key or self.info["merchant"]["secret_key"], **options)

    def journal(self, intent_id=None):
        query = "?" + urllib.parse.urlencode({"payment_intent": intent_id}) if intent_id else ""
        return json.loads(get(f"{self.sandbox}/journal{query}"))["data"]

    def sql(self, store, sql, *args, owner=False):
        """The rows of one statement. `store` is "control", "vault", "books" or a shard's number."""
        place = self.settings.shards[store] if isinstance(store, int) else getattr(self.settings, store)
        place = getattr(place, "store", place)  # [collections] holds its store

        async def fetch():
            connection = await asyncpg.connect(place.owner_url if owner else place.url)
            try:
                return await connection.fetch(sql, *args)
            finally:
                await connection.close()

        return _run(fetch())

    def kill(self, name, signal=signals.SIGKILL, index=0):
        """Signals one of stack.json's pids, and returns it. For "postgres", `index` is the shard's number."""
        pid = self.info["pids"][name][index]
        os.kill(pid, signal)
        if signal not in (signals.SIGSTOP, signals.SIGCONT):
            self._killed.add(pid)
        return pid

    def wait_ready(self):
        """Waits until all that was killed has been restarted and every worker passes every check."""

        def well():
            info, readiness = self.info, Readiness()
            return self._killed.isdisjoint(pid for pids in info["pids"].values() for pid in pids) and all(
                readiness.all_well(url.removeprefix("http://"), info["pids"][role]) for role, url in info["ops"].items()
            )

        wait_for(well)
        # Readiness needs only the stores that a role watches, so ask each one too.
        for store in ("control", "vault", "books", *range(len(self.settings.shards))):
            wait_for(lambda store=store: self._answers(store))
        self._killed.clear()

    def _answers(self, store):
        try:
            return self.sql(store, "SELECT 1")
        except (OSError, asyncpg.CannotConnectNowError, asyncpg.PostgresConnectionError):
            return False

    def output(self):
        """What dev itself has printed since its last start."""
        return (self._scratch / "output").read_text(errors="replace")

    def logs(self):
        """Every process's log."""
        return "".join(path.read_text(errors="replace") for path in sorted(self.dir.glob("logs/*.log")))
