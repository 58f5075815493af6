"""The checks behind `tillgate config check`. Each lists every problem that it finds."""

import asyncio
import os
from collections import Counter
from pathlib import Path

from msgspec import structs

from adapters.registry import connected_providers
from gateway.cli.live_checks import live_mode_problems
from gateway.cli.roles import ROLES, listeners, role_keys
from gateway.core.errors import Unavailable
from gateway.core.settings import KeyFile, Settings, SettingsError, Store, Tls, host_and_port
from gateway.storage.database import Database
from gateway.storage.provision import store_problems
from gateway.storage.schema import Schema
from gateway.storage.stores import configured_stores

MAX_PORT = 65_535

# The other sections that each role needs.
_NEEDS = {
    "api": ("control", "shards", "link"),
    "cde": ("vault", "link"),
    "console": ("control", "shards", "books", "approvals"),
}


def static_problems(settings: Settings) -> list[str]:
    return [
        *live_mode_problems(settings),
        *store_problems(configured_stores(settings)),
        *_section_problems(settings),
        *_provider_problems(settings),
        *_address_problems(settings),
        *_file_problems(settings),
    ]


def _section_problems(settings: Settings) -> list[str]:
    problems = [
        f"[{role}] needs the [{section}] section too."
        for role, sections in _NEEDS.items()
        for section in sections
        if getattr(settings, role) and not getattr(settings, section)
    ]
    if settings.api and settings.cde and settings.api.redis == settings.cde.redis:
        problems.append("[api] and [cde] name the same Redis. The CDE's holds security codes, so give it its own.")
    return problems


def _provider_problems(settings: Settings) -> list[str]:
    problems = []
    for name, provider in settings.providers.items():
        try:
            connected_providers(structs.replace(settings, providers={name: provider}))
        except SettingsError as error:
            problems.append(str(error))
    return problems


def _address_problems(settings: Settings) -> list[str]:
    addresses = {
        f"[{role}] {name}": address
        for role in ROLES
        if getattr(settings, role)
        for name, address in listeners(settings, role).items()
    }
    # Roles on different hosts may have the same address, so only a clash within one role is certain.
    uses = Counter((setting.split()[0], address) for setting, address in addresses.items())
    return [
        *(f"{section} listens twice on {address}." for (section, address), count in uses.items() if count > 1),
        *(
            f"{setting}: a port is from 1 to {MAX_PORT}."
            for setting, address in addresses.items()
            if not 0 < host_and_port(address)[1] <= MAX_PORT
        ),
    ]


def _file_problems(settings: Settings) -> list[str]:
    files = {"[link] cde_ca": settings.link and settings.link.cde_ca}
    files["[approvals] public_keys"] = settings.approvals.public_keys if settings.approvals else None
    if settings.collections and settings.collections.opensearch:
        files["[collections] opensearch.ca"] = settings.collections.opensearch.ca
    if settings.cde:
        files["[cde] egress_ca"] = settings.cde.egress_ca
    for role in ROLES:
        section = getattr(settings, role)
        for name, tls in structs.asdict(section).items() if section else ():
            if isinstance(tls, Tls):
                files |= {f"[{role}] {name}.certificate": tls.certificate, f"[{role}] {name}.key": tls.key}
    return [
        f"{setting}: cannot read the file {path}."
        for setting, path in files.items()
        if path and not (os.access(path, os.R_OK) and Path(path).is_file())
    ]


async def reachability_problems(settings: Settings) -> list[str]:
    """Tries each store, Redis and set of keys as its role would. Providers are not called."""
    stores = await asyncio.gather(*(_store_problem(store, schema) for store, schema in configured_stores(settings)))
    redis = await redis_problems(settings) or await _persistence_problems(settings)
    return [*filter(None, stores), *redis, *_key_problems(settings)]


async def _persistence_problems(settings: Settings) -> list[str]:
    from cde_proxy.security_codes import refuse_persistent_redis

    try:
        await refuse_persistent_redis(settings)
    except SettingsError as error:
        return [str(error)]
    except Unavailable:
        pass  # it has just answered a ping, so it hides its settings
    return []


def _key_problems(settings: Settings) -> list[str]:
    from gateway.keys import open_keyring

    problems = []
    for role, keys, labels in role_keys(settings):
        if settings.mode == "live" and isinstance(keys, KeyFile):
            continue  # listed already
        try:
            open_keyring(keys, settings.mode).check(labels)
        except (SettingsError, Unavailable) as error:
            problems.append(f"[{role}] keys: {error}")
    return problems


async def redis_problems(settings: Settings) -> list[str]:
    urls = {role: url for role in ROLES if (url := getattr(getattr(settings, role), "redis", None))}
    return [*filter(None, await asyncio.gather(*(_redis_problem(role, url) for role, url in urls.items())))]


async def _store_problem(store: Store, schema: Schema) -> str | None:
    if store_problems([(store, schema)]):
        return None  # listed already
    try:
        async with Database(store, schema) as database:
            await database.ping()
    except Unavailable as fault:
        return str(fault)
    return None


async def _redis_problem(role: str, url: str) -> str | None:
    from gateway.storage.cache import Cache  # slow to import, and most roles have no Redis

    try:
        cache = Cache(url)
    except ValueError:
        return f"[{role}] redis is not a valid address. Percent-encode any / ? # or [ in its password."
    try:
        async with cache:
            await cache.ping()
    except Unavailable as fault:
        return f"[{role}] {fault}"
    return None
