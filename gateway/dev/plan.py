"""Works out a stack's servers and settings from its folder, its first port and the user's own settings."""

import re
import tomllib
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from adapters.sandbox import PROVIDERS
from gateway.core.settings import Dev, Settings, SettingsError
from gateway.core.settings_file import WATERMARKS_FILE
from gateway.dev.files import write_private
from gateway.dev.folder import SETTINGS_FILE, STACK_FILE, STATE_FILE, State
from gateway.dev.ports import HOST, ROLE_OFFSETS, SERVER_OFFSETS
from gateway.dev.servers import Postgres, Redis
from gateway.sandbox.bank.accounts import bank_settings

DEFAULT_WORKERS = 2
FIRST_INQUIRY_S = 3  # so that someone trying it out sees an unknown outcome close

Table = dict[str, Any]

_HEADER = b"""\
# `tillgate dev` sets the addresses, passwords and stores here at each start. Your other settings are kept.
"""


class Plan(Struct, frozen=True):
    settings: Settings
    table: Table  # the settings as they are written, defaults that the user spelt out included
    clusters: list[Postgres]  # those that dev starts itself
    caches: list[Redis]
    admin_urls: list[str]


def read_own_settings(folder: Path) -> Table:
    """What the folder's settings file holds, which may be any part of a whole one."""
    path = folder / SETTINGS_FILE
    try:
        own = tomllib.loads(path.read_text("utf-8-sig")) if path.exists() else {}
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise SettingsError(f"{path}: {error}") from None
    names_stores = own.keys() & {"control", "shards", "vault", "books"}
    if isinstance(own.get("collections"), dict):
        names_stores |= own["collections"].keys() & {"store"}
    if own.get("mode") == "live" or (names_stores and not (folder / STATE_FILE).exists()):
        raise SettingsError(f"{path} is another installation's, and dev would overwrite it. Choose another --dir.")
    return own


def write_settings(folder: Path, plan: Plan, own: Table) -> None:
    if plan.table != own:  # otherwise the user's comments and layout can stay
        write_private(folder / SETTINGS_FILE, _HEADER + msgspec.toml.encode(plan.table))


def make_plan(folder: Path, state: State, own: Table, port: int, workers: int | None) -> Plan:
    def server(name: str, data: str, offset: int) -> tuple[str, Path, Path, int, str]:
        return name, folder / data, folder / f"logs/{name}.log", port + offset, state.secret(name)

    def at(listener: str) -> str:
        return f"{HOST}:{port + ROLE_OFFSETS[listener]}"

    dev = _convert(folder, {"mode": "sandbox", "dev": own.get("dev", {})}).dev
    clusters = [
        Postgres(*server(f"postgres_shard_{n}" if n else "postgres", f"postgres/{n}", SERVER_OFFSETS["postgres"] + n))
        for n in range(0 if dev.postgres_admin_url else state.shards)
    ]
    admin_urls = [cluster.admin_url for cluster in clusters] or [dev.postgres_admin_url or ""] * state.shards
    # Losing an idempotency entry costs only a trip to the shard. A security code must stay until it is used.
    cache = Redis(*server("redis", "run/redis", SERVER_OFFSETS["redis"]), max_memory_mb=512, eviction="volatile-ttl")
    cde_cache = Redis(*server("cde_redis", "run/cde_redis", SERVER_OFFSETS["cde_redis"]))
    suggested = {
        "payments": {"first_inquiry_s": FIRST_INQUIRY_S, "public_url": f"http://{at('api')}"},
        "api": {"workers": DEFAULT_WORKERS, "keys": _key_file(folder, "api"), "cde_url": f"http://{at('cde')}"},
        "cde": {"keys": _key_file(folder, "cde")},
        "approvals": {"keys": _key_file(folder, "approvals")},
        "collections": {"host_url": f"http://{at('sandbox')}/host"},
        # No passkey works at an IP address.
        "console": {"public_url": f"http://localhost:{port + ROLE_OFFSETS['console']}"},
        "sandbox": {"public_url": f"http://{at('sandbox')}"},
    }
    dictated = {
        "mode": "sandbox",
        "control": _store(state, dev, "control", admin_urls[0]),
        "shards": [_store(state, dev, f"shard_{number}", url) for number, url in enumerate(admin_urls)],
        "vault": _store(state, dev, "vault", admin_urls[0]),
        "books": _store(state, dev, "books", admin_urls[0], reader=True),
        "collections": {"store": _store(state, dev, "collections", admin_urls[0]), "key": state.secret("collections")},
        "console": {"secret": state.secret("console")},
        "link": {"secret": state.secret("link"), "cde": [at("cde.link")], "api": f"http://{at('api.internal')}"},
        "providers": {
            name: {"adapter": adapter, "base_url": f"http://{at('sandbox')}/providers/{name}"}
            for name, adapter in PROVIDERS.items()
        },
        "api": {"redis": dev.redis or cache.url} | ({"workers": workers} if workers else {}),
        "bank": bank_settings(folder / "sandbox"),
        "approvals": {"public_keys": str(folder / "keys/approvals.pem")},
        "cde": {"redis": dev.cde_redis or cde_cache.url},
        "sandbox": {"secret": state.secret("sandbox"), "directory": str(folder / "sandbox")}
        | {"shop_stack_file": str(folder / STACK_FILE)},
    }
    table = _merged(_merged(suggested, _without_suggestions(own)), dictated)
    for listener in ROLE_OFFSETS:
        role, _, kind = listener.partition(".")
        table = _merged(table, {role: {f"{kind}_listen" if kind else "listen": at(listener)}})
    caches = [server for server, named in ((cache, dev.redis), (cde_cache, dev.cde_redis)) if not named]
    return Plan(_convert(folder, table), table, clusters, caches, admin_urls)


def _store(state: State, dev: Dev, name: str, admin_url: str, *, reader: bool = False) -> Table:
    if dev.postgres_admin_url:  # several stacks may share that server
        name = f"tillgate_{state.secret('names')[:8]}_{name}"
    admin = urlsplit(admin_url)
    place = admin.netloc.rpartition("@")[2] + f"/{name}" + (f"?{admin.query}" if admin.query else "")
    roles = {"url": name, "owner_url": f"{name}_owner"}
    if reader:
        roles |= {"reader_url": f"{name}_reader", "console_url": f"{name}_console"}
    return {key: f"postgresql://{role}:{state.secret(f'role {role}')}@{place}" for key, role in roles.items()}


def _key_file(folder: Path, role: str) -> Table:
    return {"type": "file", "path": str(folder / f"keys/{role}.keys")}


def _without_suggestions(own: Table) -> Table:
    """Drops what an earlier start filled in from its port or its folder, since either may have changed."""

    def was_suggested(section: str, name: str, value: object) -> bool:
        if name == "keys" and isinstance(value, dict):
            return str(value.get("path")).endswith(f"/keys/{section}.keys")
        if name == "host_url":
            return re.fullmatch(rf"http://{HOST}:\d+/host", str(value)) is not None
        return name in ("public_url", "cde_url") and str(value).startswith(
            f"http://{'localhost' if section == 'console' else HOST}:"
        )

    return {
        section: {name: value for name, value in table.items() if not was_suggested(section, name, value)}
        if isinstance(table, dict)
        else table
        for section, table in own.items()
    }


def _merged(under: Table, over: Table) -> Table:
    merged = dict(under)
    for name, value in over.items():
        # Keys of one type have none of the other's fields, so that table is replaced whole.
        mixes = name != "keys" and isinstance(value, dict) and isinstance(under.get(name), dict)
        merged[name] = _merged(under[name], value) if mixes else value
    return merged


def _convert(folder: Path, table: Table) -> Settings:
    try:
        return msgspec.convert({"watermarks_file": str(folder / WATERMARKS_FILE)} | table, Settings)
    except msgspec.ValidationError as error:
        raise SettingsError(f"{folder / SETTINGS_FILE}: {error}") from None
