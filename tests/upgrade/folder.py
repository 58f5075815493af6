"""A `dev` folder, opened by either version: whole, or with its stores and only some of its roles."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from gateway.core.settings_file import load_settings
from gateway.core.supervisor import Program, Supervisor
from gateway.dev.folder import SETTINGS_FILE, read_state
from gateway.dev.plan import make_plan, read_own_settings
from gateway.dev.ports import HOST, ROLE_OFFSETS
from gateway.dev.programs import server_programs
from gateway.dev.readiness import Readiness
from gateway.dev.servers import start_postgres, start_redis
from loadtests.harness.checkouts import StackOf, tillgate_of
from loadtests.harness.stack import TILLGATE

SHARDS = 2
_FORKING = Path(__file__).with_name("forking.py")
_NO_CERTIFICATES = {"SSL_CERT_FILE": os.devnull}  # loading them is a fifth of each process's start


class Folder:
    """It keeps one path and one block of ports, since both are in its settings, and ports are in stored URLs."""

    def __init__(self, path, port):
        self.path, self.port = path, port
        self.config = path / SETTINGS_FILE
        self._backup = path.with_name("backup")

    def url(self, listener):
        return f"http://{HOST}:{self.port + ROLE_OFFSETS[listener]}"

    @property
    def settings(self):
        return load_settings(self.config)

    def back_up(self):
        subprocess.run(["cp", "-a", self.path, self._backup], check=True)  # which keeps the files' owners

    def restore(self):
        shutil.rmtree(self.path)
        subprocess.run(["cp", "-a", self._backup, self.path], check=True)

    def close(self):
        for each in (self.path, self._backup):
            shutil.rmtree(each, ignore_errors=True)

    def dev(self, version):
        """Only the first start is given settings. Later ones find them as the first release left them."""
        return StackOf(version, shards=SHARDS, dir=self.path, port=self.port, giving_way=self.config.exists())

    @contextlib.contextmanager
    def stores(self):
        plan = make_plan(self.path, read_state(self.path), read_own_settings(self.path), self.port, None)
        with Supervisor() as supervisor:
            for cache in plan.caches:
                start_redis(supervisor, server_programs(), cache)
            start_postgres(supervisor, server_programs(), plan.clusters)
            yield

    @contextlib.contextmanager
    def roles(self, version, *names):
        """Gives each one's process. With only the sandbox, the CDE and the api, nothing happens unless it is asked."""
        with Supervisor() as supervisor:
            children = {name: supervisor.start(self._role(version, name)) for name in names}
            for name, child in children.items():
                ops, pids = f"{HOST}:{self.port + ROLE_OFFSETS[f'{name}.ops']}", [child.process.pid]
                supervisor.wait_until(lambda ops=ops, pids=pids: Readiness().all_well(ops, pids), name)
            yield {name: child.process for name, child in children.items()}

    def _role(self, version, name):
        argv = (*TILLGATE, "serve", name, "--config", str(self.config))
        return Program(name, argv, os.environ | _NO_CERTIFICATES, self.path / f"logs/{name}.log", version)

    def command(self, version, *args, **options):
        return tillgate_of(version, "--config", self.config, *args, env=_NO_CERTIFICATES, **options)

    def reports(self, version, *commands):
        """What each command prints, which must succeed. They start from one process, to import the libraries once."""
        words = [["--config", str(self.config), *map(str, command)] for command in commands]
        done = subprocess.run(
            [sys.executable, "-c", _FORKING.read_text(), json.dumps(words)],
            cwd=version,
            env=os.environ | _NO_CERTIFICATES,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout[-4_000:] + done.stderr
        return done.stdout.split("\0")[:-1]

    def json(self, version, *commands):
        return [json.loads(each) for each in self.reports(version, *([*command, "--json"] for command in commands))]
