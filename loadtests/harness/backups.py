"""Copies one store of a `Stack` and puts the copy back, as an operator might. The stack may be running."""

import secrets
import shutil
import subprocess
from urllib.parse import urlsplit

from gateway.dev.folder import read_state
from gateway.dev.operators import NAMES, credential_file
from gateway.dev.programs import server_programs
from gateway.dev.servers import ADMIN_ROLE
from gateway.storage.stores import configured_stores


class _Copy:
    """`store` is as commands name it: "control", "books", "vault", "collections" or "shard 0"."""

    def __init__(self, stack, store):
        self._stack, self._store, self._name = stack, store, f"copy_{secrets.token_hex(4)}"
        self._database = self._place().path[1:]
        self._take()

    def _place(self):
        return next(
            urlsplit(each.url)
            for each, schema in configured_stores(self._stack.settings)
            if schema.store == self._store
        )

    def _admin_url(self, database="postgres"):
        number = int(self._store.removeprefix("shard ")) if self._store.startswith("shard") else 0
        password = read_state(self._stack.dir).secret(f"postgres_shard_{number}" if number else "postgres")
        return f"postgresql://{ADMIN_ROLE}:{password}@{self._place().netloc.rpartition('@')[2]}/{database}"

    def _run(self, program, *arguments):
        done = subprocess.run([server_programs() / program, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def _sql(self, *statements):
        commands = [f"--command={each}" for each in statements]
        return self._run("psql", "-XAtq", "--set=ON_ERROR_STOP=1", *commands, self._admin_url())


class Snapshot(_Copy):
    """The database's own files, which come back under the same identity, as from a disk's snapshot."""

    def _take(self):
        self._sql(
            f"ALTER DATABASE {self._database} ALLOW_CONNECTIONS false",
            f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{self._database}'",
            f"CREATE DATABASE {self._name} TEMPLATE {self._database}",
            f"ALTER DATABASE {self._database} ALLOW_CONNECTIONS true",
        )

    def put_back(self):
        about = f"SELECT oid, datdba::regrole, datacl FROM pg_database WHERE datname = '{self._database}'"
        oid, owner, rights = self._sql(about).split("|")
        self._sql(
            f"DROP DATABASE {self._database} WITH (FORCE)",
            f"CREATE DATABASE {self._database} TEMPLATE {self._name} OID {oid} OWNER {owner}",
            f"UPDATE pg_database SET datacl = '{rights}' WHERE oid = {oid}",
            "CHECKPOINT",  # or a crash would set the copied sequences back, which had been logged ahead elsewhere
        )


class Dump(_Copy):
    def _take(self):
        self._file = self._stack.dir.parent / f"{self._name}.dump"
        self._run("pg_dump", "--format=custom", "--file", self._file, self._admin_url(self._database))

    def put_back(self):
        self._sql(f"DROP DATABASE {self._database} WITH (FORCE)")
        self._run("pg_restore", "--create", "--exit-on-error", "--dbname", self._admin_url(), self._file)


class ClusterSnapshot:
    """Every store on the first server at once. The stack is stopped and started for each step, which empties Redis."""

    def __init__(self, stack):
        self._stack, self._data, self._copy = stack, stack.dir / "postgres/0", stack.dir.parent / "cluster"
        self._replace(self._copy, self._data)

    def put_back(self):
        self._replace(self._data, self._copy)

    def _replace(self, target, source):
        self._stack.stop()
        shutil.rmtree(target, ignore_errors=True)
        subprocess.run(["cp", "-a", source, target], check=True)
        self._stack.start()


def propose_and_approve(stack, *command):
    """One of the stack's operators proposes with this command, and the other approves."""
    first, second = (credential_file(stack.dir, name) for name in NAMES)
    proposal = stack.cli_json(*command, "--as", first)["proposal"]
    return stack.cli("proposals", "approve", proposal, "--as", second)
