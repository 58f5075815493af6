"""A small installation set up as an operator would, without `dev`: two apis, two CDEs, and standbys if wanted."""

import asyncio
import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec
import orjson
from msgspec import Struct
from msgspec.structs import replace

from adapters.sandbox import PROVIDERS
from gateway.cli.roles import needed_roles, worker_programs
from gateway.core.settings import CONSUMERS
from gateway.core.supervisor import Child, Program, Supervisor
from gateway.dev.files import write_private
from gateway.dev.folder import SETTINGS_FILE, STATE_FILE, occupy, read_state, write_json
from gateway.dev.plan import Table, make_plan
from gateway.dev.ports import HOST, SERVER_OFFSETS, free_block
from gateway.dev.programs import program_path, server_programs
from gateway.dev.readiness import Readiness
from gateway.dev.servers import Postgres, not_as_root, stand_in, start_postgres, start_redis
from loadtests.faults.waiting import connected
from loadtests.harness.stack import Stack

Replication = Literal["synchronous", "asynchronous"]

TWINNED = ("api", "cde")
TWIN_OFFSET = 70  # from each port of the first to the second's
REPLICATED = ("books", "shard")


class Pair(Struct, frozen=True):
    primary: Postgres
    standby: Postgres


class Instance(Struct):
    role: str
    config: Path
    ops: str
    child: Child


class Installation(Stack):
    """Answers for its stores and commands as a Stack does. Nothing restarts what dies."""

    def __init__(self, supervisor: Supervisor, folder: Path, port: int, replication: Replication | None) -> None:
        super().__init__()
        self.dir, self.config, self.supervisor = folder, folder / SETTINGS_FILE, supervisor
        write_json(folder / STATE_FILE, state := read_state(folder))
        plan = make_plan(folder, state, {role: {"nice": 0} for role in CONSUMERS}, port, workers=1)
        table, programs = plan.table, server_programs()
        for cache in plan.caches:
            start_redis(supervisor, programs, cache)

        def cluster(name: str, number: int) -> Postgres:
            place = folder / "postgres" / name, folder / f"logs/{name}.log", port + SERVER_OFFSETS["postgres"] + number
            return Postgres(name, *place, state.secret("postgres"))

        self.pairs = {
            store: Pair(cluster(store, 1 + 2 * place), cluster(f"{store}_standby", 2 + 2 * place))
            for place, store in enumerate(REPLICATED if replication else ())
        }
        start_postgres(supervisor, programs, [*plan.clusters, *(pair.primary for pair in self.pairs.values())])
        admin_urls = plan.admin_urls
        if replication:
            self._start_standbys(programs, replication)
            table["books"] = _at(self.pairs["books"], table["books"])
            table["shards"] = [_at(self.pairs["shard"], table["shards"][0])]
            admin_urls += [_at(pair, {"url": pair.primary.admin_url})["url"] for pair in self.pairs.values()]

        del table["sandbox"]["shop_stack_file"]
        twin = table | {role: _moved(table[role]) for role in TWINNED}
        table["link"]["cde"].append(twin["cde"]["link_listen"])
        for name, settings in ((SETTINGS_FILE, table), ("twin.toml", twin)):
            write_private(folder / name, msgspec.toml.encode(settings))
        self.cli("init", *(word for url in admin_urls for word in ("--admin-url", url)))
        credentials = orjson.dumps({"secret": table["sandbox"]["secret"]}).decode()
        for name in PROVIDERS:
            self.cli("providers", "credentials", "set", name, input=credentials)

        self.apis = [f"http://{each['api']['listen']}" for each in (table, twin)]
        self._addresses = {role: f"http://{table[role]['listen']}" for role in ("api", "cde", "sandbox")}
        wanted = [(role, self.config, table) for role in needed_roles(self.settings) if role != "collections"]
        self.instances = [
            Instance(role, config, of[role]["ops_listen"], supervisor.start(self._program(role, config)))
            for role, config, of in (*wanted, *((role, folder / "twin.toml", twin) for role in TWINNED))
        ]
        supervisor.wait_until(lambda: all(map(is_well, self.instances)), "The site")

    def _start_standbys(self, programs: Path, replication: Replication) -> None:
        copies = []
        for pair in self.pairs.values():
            pair.standby.directory.mkdir(0o700)
            if user := stand_in():
                shutil.chown(pair.standby.directory, user.pw_uid, user.pw_gid)
            options = (f"--pgdata={pair.standby.directory}", "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
            source = f"--dbname={pair.primary.admin_url}"
            argv = not_as_root(program_path(programs, "pg_basebackup"), *options, source)
            copies.append(Program(pair.standby.name, argv, {}, pair.standby.log, Path("/")))
        self.supervisor.run(copies)
        start_postgres(self.supervisor, programs, [pair.standby for pair in self.pairs.values()])
        for pair in self.pairs.values():
            self.supervisor.wait_until(lambda pair=pair: asyncio.run(_replicates(pair, replication)), "A standby")

    def _program(self, role: str, config: Path) -> Program:
        log = self.dir / f"logs/{role}.log"
        [program] = worker_programs(role, self.settings, config, self.dir / "run/metrics", log)
        return replace(program, env=program.env | {"SSL_CERT_FILE": os.devnull})  # as a Stack does, to start sooner

    def start_again(self, instance: Instance) -> None:
        instance.child = self.supervisor.start(instance.child.program)

    def pid_of(self, server: Postgres) -> int:
        return next(each.process.pid for each in self.supervisor.children if each.program.name == server.name)

    @property
    def info(self) -> dict[str, Any]:
        pids = {role: [it.child.process.pid for it in self.instances if it.role == role] for role in TWINNED}
        return self._addresses | {"pids": pids, "ops": {}}


def is_well(instance: Instance) -> bool:
    return Readiness().all_well(instance.ops, [instance.child.process.pid])


@contextlib.contextmanager
def own_installation(replication: Replication | None) -> Iterator[Installation]:
    with (
        tempfile.TemporaryDirectory(prefix="tillgate-site-") as name,
        occupy(Path(name)) as lock,
        free_block() as port,
        Supervisor(lock) as supervisor,
    ):
        yield Installation(supervisor, Path(name), port, replication)


def _at(pair: Pair, store: Table) -> Table:
    """The store's addresses, each naming both servers."""
    servers = f"{HOST}:{pair.primary.port},{HOST}:{pair.standby.port}"
    parts = {key: urlsplit(url) for key, url in store.items()}
    return {
        key: it._replace(netloc=f"{it.username}:{it.password}@{servers}", query="target_session_attrs=primary").geturl()
        for key, it in parts.items()
    }


def _moved(section: Table) -> Table:
    listeners = (name for name in section if name.endswith("listen"))
    return section | {name: f"{HOST}:{int(section[name].rpartition(':')[2]) + TWIN_OFFSET}" for name in listeners}


async def _replicates(pair: Pair, replication: Replication) -> bool:
    async with connected(pair.primary.admin_url) as admin:
        if replication == "synchronous":
            await admin.execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
            await admin.execute("SELECT pg_reload_conf()")
        state = await admin.fetchval("SELECT sync_state FROM pg_stat_replication WHERE state = 'streaming'")
    return bool(state) and replication.startswith(state)
