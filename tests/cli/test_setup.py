import asyncio
import json

import asyncpg
import msgspec
import pytest

from gateway.core.errors import Refusal
from gateway.core.settings import Store
from gateway.storage.provision import initialise, read_login
from gateway.storage.schema import Schema
from loadtests.harness.servers import fresh_store, unused_store
from loadtests.harness.stack import tillgate

SMALL = Schema("control", "sandbox", ("gateway.storage.changes", "gateway.storage"))


def write(path, settings):
    path.write_bytes(msgspec.toml.encode(settings))
    return path


@pytest.fixture
def settings(postgres, redis_url, tmp_path):
    return {
        "mode": "sandbox",
        "control": unused_store(postgres),
        "shards": [unused_store(postgres)],
        "vault": unused_store(postgres),
        "link": {"secret": "s" * 32},
        "providers": {"one": {"adapter": "sandbox_card", "base_url": "http://127.0.0.1:1"}},
        "api": {"redis": redis_url, "keys": {"type": "file", "path": str(tmp_path / "api.keys")}},
        "cde": {"redis": redis_url[:-1] + "1", "keys": {"type": "file", "path": str(tmp_path / "cde.keys")}},
    }


def test_init_makes_a_working_installation_and_can_be_repeated(settings, postgres, tmp_path):
    config = write(tmp_path / "t.toml", settings)
    before = tillgate("config", "check", "--json", "--config", config, check=False)
    assert (before.returncode, len(json.loads(before.stdout)["problems"])) == (1, 5)  # three stores, two sets of keys

    first = json.loads(tillgate("--config", config, "init", "--admin-url", postgres.admin_url, "--json").stdout)
    assert list(first["migrations"]) == ["control", "shard 0", "vault"]
    assert all(first["migrations"].values()) and first["keys"]["cde"]

    env = {"TILLGATE_CONFIG": str(config), "TILLGATE_ADMIN_URL": postgres.admin_url}
    nothing = {"migrations": {name: [] for name in first["migrations"]}, "keys": {"api": [], "cde": []}}
    assert json.loads(tillgate("init", "--json", env=env).stdout) == nothing
    assert tillgate("migrate", env=env).stdout.count("up to date") == 3
    assert tillgate("keys", "init", env=env).stdout.count("all present") == 2
    assert "no problems" in tillgate("config", "--config", config, "check").stdout


def test_credentials_come_from_standard_input_and_are_never_shown(settings, postgres, tmp_path):
    env = {"TILLGATE_CONFIG": str(write(tmp_path / "t.toml", settings))}
    tillgate("init", "--admin-url", postgres.admin_url, env=env)
    command = ("providers", "credentials", "set")
    for name, given, status in [
        ("one", "hunter2", 2),
        ("one", '{"secert": "hunter2"}', 2),
        ("two", '{"secret": "hunter2"}', 2),
        ("one", '\ufeff{"secret": "hunter2"}\r\n', 0),
    ]:
        done = tillgate(*command, name, input=given, env=env, check=False)
        assert (done.returncode, "hunter2" in done.stdout + done.stderr) == (status, False)


def test_config_check_lists_every_problem_of_a_live_file(settings, tmp_path):
    settings |= {"mode": "live", "vault": settings["control"], "sandbox": {"secret": "s" * 32, "directory": "d"}}
    settings["providers"]["two"] = {"adapter": "[bold]x[/]", "base_url": "https://127.0.0.1:1"}
    del settings["link"]
    done = tillgate("config", "check", "--config", write(tmp_path / "t.toml", settings), check=False)
    assert done.returncode == 1
    for expected in [
        "[api]: live mode refuses a key file",
        "[cde]: live mode refuses a key file",
        "[sandbox]: live mode refuses",
        "[cde]: live mode refuses a plaintext link",
        "[api]: live mode refuses a plaintext link",
        "same database as control",
        "needs the [link] section",
        "[providers.one]: a simulated provider",
        "no adapter is called [bold]x[/]",
    ]:
        assert expected in done.stdout


@pytest.mark.parametrize(
    ("content", "status", "cause"),
    [
        (None, 2, "Cannot read the settings file"),
        (b"mode = \xff", 2, "t.toml"),
        (b'mode = "test"', 2, "mode"),
        (b'mode = "live"', 2, "names no store"),
        (b'mode = "live"\ncontrol.url = "postgresql://a:hunter2@127.0.0.1:{port}/c"', 2, "no owner_url"),
        (b'mode = "live"\ncontrol.url = "postgresql://a:hunter2/x@127.0.0.1:{port}/c"', 2, "Percent-encode"),
        (
            b'mode = "live"\ncontrol.url = "postgresql://a:hunter2@127.0.0.1:{port}/c"\n'
            b'control.owner_url = "postgresql://b:hunter2@127.0.0.1:{port}/c"',
            1,
            "Cannot migrate control",
        ),
    ],
)
def test_a_failure_is_one_line_with_the_right_status(postgres, tmp_path, content, status, cause):
    if content:
        (tmp_path / "t.toml").write_bytes(content.replace(b"{port}", b"%d" % postgres.port))
    done = tillgate("migrate", "--json", "--config", tmp_path / "t.toml", check=False)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1)
    assert cause in done.stderr and "hunter2" not in done.stderr


async def test_a_runtime_role_reaches_only_its_own_database_and_cannot_reshape_it(postgres):
    mine, other = await asyncio.gather(fresh_store(postgres, SMALL), fresh_store(postgres, SMALL))
    with pytest.raises(asyncpg.InsufficientPrivilegeError):
        await asyncpg.connect(mine.url, database=read_login(other.url, "").database)
    connection = await asyncpg.connect(mine.url)
    for statement in ("CREATE TABLE t ()", "DELETE FROM migrations"):
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await connection.execute(statement)
    await connection.close()


async def test_an_admin_who_is_no_superuser_can_set_up_oddly_named_stores(postgres):
    root = await asyncpg.connect(postgres.admin_url)
    await root.execute("CREATE ROLE hosted LOGIN CREATEROLE CREATEDB PASSWORD 'p'")
    await root.execute("GRANT CONNECT ON DATABASE postgres TO hosted")
    await root.close()
    place = f"127.0.0.1:{postgres.port}"
    store = Store(*(f"postgresql://{role}:p%C3%A9%27%2F@{place}/Odd%20%22name" for role in ("R%22un", "Own%20er")))
    await initialise([(store, SMALL)], [f"postgresql://hosted:p@{place}/postgres"])
    connection = await asyncpg.connect(store.url)
    assert await connection.fetchval("SELECT current_database() FROM business_clock") == 'Odd "name'
    await connection.close()


async def test_somebody_elses_database_or_a_superuser_is_not_taken_over(postgres):
    theirs, mine = await fresh_store(postgres, SMALL), unused_store(postgres)
    their_name, my_name = (read_login(store.url, "").database for store in (theirs, mine))
    taken = Store(*(url.removesuffix(my_name) + their_name for url in (mine.url, mine.owner_url)))
    with pytest.raises(Refusal, match="exists and belongs to"):
        await initialise([(taken, SMALL)], [postgres.admin_url])
    as_superuser = Store(postgres.admin_url.removesuffix("postgres") + my_name, mine.owner_url)
    with pytest.raises(Refusal, match="is a superuser"):
        await initialise([(as_superuser, SMALL)], [postgres.admin_url])
