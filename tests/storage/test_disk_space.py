"""Readiness, against a PostgreSQL whose tables are on a small file system that really fills."""

import asyncio
import os
import secrets
import signal
import subprocess
import tempfile
from pathlib import Path

import asyncpg
import pytest

from gateway.core.supervisor import Program, Supervisor
from gateway.dev.ports import HOST, free_block
from gateway.dev.programs import server_programs
from gateway.dev.servers import ADMIN_ROLE, Postgres
from gateway.storage import disk_space
from gateway.storage.database import Database
from loadtests.harness.account_updates import update
from loadtests.harness.servers import fresh_store, system_program
from tests.support.books import until
from tests.support.collections import SCHEMA, collections_service

DISK_MB = 64
# A user namespace lets anybody mount a tmpfs, which only these processes see and which goes with them. The second
# namespace is for PostgreSQL, which refuses to be root. Its write-ahead log is elsewhere, or it would simply stop.
ON_A_SMALL_DISK = f"""
mount -t tmpfs -o size={DISK_MB}m tmpfs disk
exec unshare --map-user=1 --map-group=1 sh -ec '
    initdb -N --auth=scram-sha-256 --username={ADMIN_ROLE} --pwfile=password --waldir="$PWD/wal" -E UTF8 disk/data
    exec postgres -D disk/data -h {HOST} -p "$PORT" -k ""'
"""


@pytest.fixture(scope="module")
def small():
    """The cluster, and a file on its disk."""
    unshare = (system_program("unshare", "util-linux"), "--map-root-user", "--mount")
    if subprocess.run([*unshare, "true"], check=False).returncode:
        pytest.skip("needs user namespaces")
    with tempfile.TemporaryDirectory(prefix="tillgate-") as name, free_block() as port, Supervisor() as supervisor:
        folder = Path(name)
        cluster = Postgres("postgres", folder / "disk", folder / "log", port, secrets.token_hex(16))
        cluster.directory.mkdir()
        (folder / "password").write_text(cluster.password)
        env = {"PATH": f"{server_programs()}:{os.defpath}", "LC_ALL": "C", "PORT": str(port)}
        argv = (*unshare, "sh", "-ec", ON_A_SMALL_DISK)
        supervisor.start(Program("postgres", argv, env, cluster.log, folder, 0, signal.SIGQUIT, signal.SIGQUIT))
        supervisor.wait_until(lambda: "ready to accept" in cluster.log.read_text(), "PostgreSQL")
        yield cluster, Path(f"/proc/{supervisor.children[0].process.pid}/cwd/filler")  # it works in its data folder


def fill(filler):
    with filler.open("ab", buffering=0) as file, pytest.raises(OSError, match="No space left"):
        for _ in range(DISK_MB):
            file.write(bytes(1 << 20))


async def test_a_role_is_not_ready_while_its_stores_disk_is_full_or_only_just_has_space(small, monkeypatch):
    cluster, filler = small
    monkeypatch.setattr(disk_space, "PROBE_EVERY_S", 0)
    monkeypatch.setattr(disk_space, "RECOVERY_S", 0.2)
    async with collections_service(cluster) as service:
        role = service.context.role
        role.started = True

        async def is_ready():
            return (await role.readiness(None)).status == 200

        await service.send(update("A000000001"))
        assert await is_ready()

        fill(filler)
        assert not await is_ready()
        assert (await service.get("/v1/accounts/A000000001"))["last"] == 1  # the probe's failure costs reads nothing
        too_big = secrets.token_hex(200_000).encode()
        assert (await service.call("POST", "/v1/account-updates", data=too_big))[0] == 503

        os.truncate(filler, filler.stat().st_size - 2 * disk_space.PROBE_KB * 1024)
        for _ in range(20):
            assert not await is_ready()
            await asyncio.sleep(0.03)

        filler.unlink()
        assert not await is_ready()  # room must last
        await until(is_ready)
        assert (await service.send(too_big))["classification"] == "DeadLetter"
        assert await is_ready()


async def test_many_checks_make_one_probe_which_leaves_the_session_as_it_was(postgres, monkeypatch):
    monkeypatch.setattr(disk_space, "PROBE_EVERY_S", 3_600)
    async with Database(await fresh_store(postgres, SCHEMA), SCHEMA) as database:
        usual = await database.value("SHOW work_mem")
        for _ in range(20):
            await database.ping()
        await database.fetch("SELECT pg_stat_force_next_flush()")
        files = await database.value("SELECT temp_files FROM pg_stat_database WHERE datname = current_database()")
        assert (files, await database.value("SHOW work_mem")) == (1, usual)


async def test_a_server_that_forbids_temporary_files_is_not_taken_for_full(postgres):
    store, admin = await fresh_store(postgres, SCHEMA), await asyncpg.connect(postgres.admin_url)
    await admin.execute(f"ALTER DATABASE {store.url.rpartition('/')[2]} SET temp_file_limit = 0")
    await admin.close()
    async with Database(store, SCHEMA) as database:
        await database.ping()
        assert await database.value("SHOW temp_file_limit") == "0"
