"""Real PostgreSQL and Redis servers for tests, started as `tillgate dev` starts them."""

import contextlib
import secrets
import shutil
import tempfile
from pathlib import Path

import asyncpg
import pytest

from gateway.core.settings import Store
from gateway.core.supervisor import Supervisor
from gateway.dev.ports import HOST, free_block
from gateway.dev.programs import server_programs
from gateway.dev.servers import Postgres, Redis, start_postgres, start_redis
from gateway.storage.provision import initialise, read_login

_templates = {}  # by cluster and schema


@contextlib.contextmanager
def _place(name):
    with tempfile.TemporaryDirectory(prefix="tillgate-") as folder, free_block() as port, Supervisor() as supervisor:
        yield supervisor, (name, Path(folder, name), Path(folder, f"{name}.log"), port, secrets.token_hex(16))


@contextlib.contextmanager
def running_postgres():
    """A cluster of the caller's own, with `.admin_url`, `.port` and `.log`. Enter it outside any event loop."""
    with _place("postgres") as (supervisor, place):
        start_postgres(supervisor, server_programs(), [cluster := Postgres(*place)])
        yield cluster
        for child in supervisor.children:  # an orderly stop would first flush every test's database to disk
            child.process.send_signal(child.program.abort_signal)


@contextlib.contextmanager
def running_redis():
    """A server of the caller's own, with `.url` and `.port`."""
    with _place("redis") as (supervisor, place):
        start_redis(supervisor, server_programs(), server := Redis(*place))
        yield server


def unused_store(cluster, reader=False):
    """Addresses of a database and roles that do not exist yet."""
    name = f"test_{secrets.token_hex(6)}"
    roles = (name, f"{name}_owner", *([f"{name}_reader"] if reader else []))
    return Store(*(f"postgresql://{role}:{secrets.token_hex(16)}@{HOST}:{cluster.port}/{name}" for role in roles))


async def fresh_store(cluster, schema):
    """A new database with its own roles, provisioned and migrated. Books and shards are copies, with one owner."""
    if not schema.store.startswith(("books", "shard")):
        return await _migrated(cluster, schema)
    if (cluster, schema) not in _templates:
        _templates[cluster, schema] = await _migrated(cluster, schema)
    template, store = _templates[cluster, schema], unused_store(cluster, reader=schema.store == "books")
    owner, name = read_login(template.owner_url, "owner_url"), read_login(store.url, "url").database
    sql = f"REVOKE ALL ON DATABASE {name} FROM PUBLIC;"
    for url, like in ((store.url, template.url), (store.reader_url, template.reader_url)):
        if url:
            login, granted = read_login(url, "url"), read_login(like, "url").role
            sql += f"CREATE ROLE {login.role} LOGIN PASSWORD '{login.password}' IN ROLE {granted};"
            sql += f"GRANT CONNECT ON DATABASE {name} TO {login.role};"
    admin = await asyncpg.connect(cluster.admin_url)
    try:
        await admin.execute(f"CREATE DATABASE {name} OWNER {owner.role} TEMPLATE {owner.database} STRATEGY FILE_COPY")
        await admin.execute(sql)
    finally:
        await admin.close()
    return Store(store.url, template.owner_url.removesuffix(owner.database) + name, store.reader_url)


async def _migrated(cluster, schema):
    store = unused_store(cluster, reader=schema.store == "books")
    await initialise([(store, schema)], [cluster.admin_url])
    return store


async def add_a_column_to_every_table(store):
    """As a later version's migration may, while this version's processes run."""
    owner = await asyncpg.connect(store.owner_url)
    for (table,) in await owner.fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"):
        if table != "entries":  # whose partitions move to a table that must match it
            await owner.execute(f"ALTER TABLE {table} ADD COLUMN of_a_later_version integer NOT NULL DEFAULT 0")
    await owner.close()


def system_program(name, debian_package):
    """The program's path. Without it the test skips, which fails the run in CI."""
    return shutil.which(name) or pytest.skip(f"needs {name}: sudo apt-get install {debian_package}")
