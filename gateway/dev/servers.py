"""Launches PostgreSQL and Redis on loopback, each with a password."""

import asyncio
import os
import pwd
import shutil
import signal
import socket
import sys
from collections.abc import Sequence
from pathlib import Path

import asyncpg
from msgspec import Struct

from gateway.core.supervisor import Program, Supervisor
from gateway.dev import unprivileged
from gateway.dev.files import write_private
from gateway.dev.ports import HOST
from gateway.dev.programs import program_path

STORES_STAGE = 9  # they stop after everything that uses them
ADMIN_ROLE = "tillgate_admin"
PROBE_TIMEOUT_S = 2

POSTGRES_SETTINGS = {
    "listen_addresses": HOST,
    "unix_socket_directories": "",  # a socket's path holds about 100 bytes, and the stack's folder may be longer
    "max_connections": "300",
    "fsync": "on",
    "synchronous_commit": "on",
    "shared_buffers": "512MB",
    "wal_buffers": "16MB",
    # A checkpoint makes each page be logged whole again, so a burst of load should not bring one on.
    "max_wal_size": "4GB",
    "checkpoint_timeout": "15min",
    # Commits into a segment that was filled beforehand need not flush the file's metadata too.
    "wal_init_zero": "on",
    "wal_compression": "lz4",  # of whole pages
    # Pages that leave the buffers go on to the disk at once. Left to the kernel, they go in bursts that stall commits.
    "bgwriter_delay": "50ms",
    "bgwriter_lru_maxpages": "500",
    "backend_flush_after": "256kB",
    # At their usual pace and sample, vacuum and analyze take a third of a core from payments for seconds on end.
    "autovacuum_vacuum_cost_delay": "20ms",
    "autovacuum_max_workers": "6",  # they share that pace, and a small table need not wait for three large ones
    "default_statistics_target": "10",
    "jit": "off",
    "timezone": "UTC",
    # Parameters, statements' text and an error's detail can all quote a row.
    "log_parameter_max_length": "0",
    "log_parameter_max_length_on_error": "0",
    "log_min_error_statement": "panic",
    "log_error_verbosity": "terse",
}

_ENVIRONMENT = {"PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC"}


class Server(Struct, frozen=True):
    name: str
    directory: Path
    log: Path
    port: int
    password: str

    def __repr__(self) -> str:
        return f"<{self.name} on {self.port}>"


class Postgres(Server, frozen=True):
    @property
    def admin_url(self) -> str:
        return f"postgresql://{ADMIN_ROLE}:{self.password}@{HOST}:{self.port}/postgres"


class Redis(Server, frozen=True):
    max_memory_mb: int = 256
    eviction: str = "noeviction"

    @property
    def url(self) -> str:
        return f"redis://default:{self.password}@{HOST}:{self.port}/0"


def start_postgres(supervisor: Supervisor, programs: Path, clusters: Sequence[Postgres]) -> None:
    """Creates those that are new, starts them all, and waits until they take connections."""
    new = [cluster for cluster in clusters if not cluster.directory.exists()]
    supervisor.run([_initdb(programs, cluster) for cluster in new])
    for cluster in new:
        (_draft(cluster) / "data").rename(cluster.directory)
        shutil.rmtree(_draft(cluster))
    for cluster in clusters:
        options = POSTGRES_SETTINGS | {"port": str(cluster.port)}
        arguments = ["-D", str(cluster.directory), *(f"--{name}={value}" for name, value in options.items())]
        supervisor.start(_postgres_program(cluster, program_path(programs, "postgres"), arguments))
    waiting = list(clusters)

    def all_open() -> bool:
        waiting[:] = [cluster for cluster in waiting if not asyncio.run(_open_for_business(cluster))]
        return not waiting

    supervisor.wait_until(all_open, "PostgreSQL")


def _draft(cluster: Postgres) -> Path:
    return cluster.directory.with_name(f"{cluster.directory.name}.new")


def _initdb(programs: Path, cluster: Postgres) -> Program:
    """Builds the cluster aside, so that an interruption leaves no half of one."""
    draft = _draft(cluster)
    shutil.rmtree(draft, ignore_errors=True)
    draft.parent.mkdir(0o700, exist_ok=True)
    draft.mkdir(0o700)
    write_private(draft / "password", cluster.password.encode())
    if user := stand_in():
        os.chown(draft, user.pw_uid, user.pw_gid)
        os.chown(draft / "password", user.pw_uid, user.pw_gid)
    arguments = [f"--pgdata={draft / 'data'}", f"--pwfile={draft / 'password'}", f"--username={ADMIN_ROLE}"]
    arguments += ["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-instructions"]
    return _postgres_program(cluster, program_path(programs, "initdb"), arguments)


def stand_in() -> pwd.struct_passwd | None:
    return pwd.getpwnam("nobody") if os.geteuid() == 0 else None


def not_as_root(*argv: str) -> tuple[str, ...]:
    user = stand_in()
    launcher = (sys.executable, "-I", "-S", unprivileged.__file__, str(user.pw_uid), str(user.pw_gid)) if user else ()
    return (*launcher, *argv)


def _postgres_program(cluster: Postgres, path: str, arguments: list[str]) -> Program:
    return Program(
        cluster.name,
        not_as_root(path, *arguments),
        _ENVIRONMENT,
        cluster.log,
        cwd=Path("/"),
        stage=STORES_STAGE,
        stop_signal=signal.SIGINT,  # SIGTERM would wait for every client to leave
        abort_signal=signal.SIGQUIT,  # SIGKILL would orphan the backends, each in a session of its own
    )


async def _open_for_business(cluster: Postgres) -> bool:
    try:
        connection = await asyncpg.connect(cluster.admin_url, timeout=PROBE_TIMEOUT_S)
    except (OSError, asyncpg.CannotConnectNowError, asyncpg.PostgresConnectionError):
        return False
    try:
        if not await connection.fetchval("SELECT pg_is_in_recovery()"):
            await connection.execute("REVOKE CONNECT ON DATABASE postgres, template1 FROM PUBLIC")
    finally:
        await connection.close()
    return True


def start_redis(supervisor: Supervisor, programs: Path, server: Redis) -> None:
    """Starts a server that never writes its contents to disk, and waits until it listens."""
    server.directory.mkdir(0o700, parents=True, exist_ok=True)
    lines = [
        f"bind {HOST}",
        f"port {server.port}",
        f"requirepass {server.password}",
        'save ""',
        "appendonly no",
        f"maxmemory {server.max_memory_mb}mb",
        f"maxmemory-policy {server.eviction}",
        "crash-log-enabled no",  # it would quote the commands in hand
    ]
    write_private(server.directory / "redis.conf", "\n".join([*lines, ""]).encode())
    argv = (program_path(programs, "redis-server"), "./redis.conf")
    supervisor.start(Program(server.name, argv, _ENVIRONMENT, server.log, server.directory, STORES_STAGE))

    def listening() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, server.port)) == 0

    supervisor.wait_until(listening, server.name)
