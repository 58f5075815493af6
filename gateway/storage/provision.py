"""Creates each store's roles and database. What exists already is checked, and never altered to fit."""

import base64
import contextlib
import hashlib
import hmac
import secrets
import unicodedata
from collections.abc import Iterator, Sequence
from urllib.parse import unquote, urlsplit

import asyncpg
from msgspec import Struct
from msgspec.structs import asdict

from gateway.core.errors import Refusal, Unavailable
from gateway.core.settings import SettingsError, Store
from gateway.storage.connection import Connection, connect, split_by_server
from gateway.storage.locks import Lock, lock_session
from gateway.storage.migrate import migrate, quote_identifier
from gateway.storage.schema import Schema

CONNECT_TIMEOUT_S = 5
MAX_NAME_BYTES = 63  # PostgreSQL silently cuts a longer one
SCRAM_ITERATIONS = 4_096  # PostgreSQL's own default

StoreSchemas = Sequence[tuple[Store, Schema]]


class Login(Struct, frozen=True):
    server: str
    database: str
    role: str
    password: str | None

    def __repr__(self) -> str:
        return f"<{self.role} at {self.server}/{self.database}>"


def read_login(url: str, setting: str) -> Login:
    try:
        parts = urlsplit(url)
        server = ",".join(f"{each.hostname or ''}:{each.port or 5432}" for each in map(urlsplit, split_by_server(url)))
    except ValueError:
        raise SettingsError(
            f"{setting} is not a valid address. Percent-encode any / ? # or [ in its password."
        ) from None
    password = unquote(parts.password) if parts.password else None
    return Login(server, unquote(parts.path[1:]), unquote(parts.username or ""), password)


def store_problems(stores: StoreSchemas) -> list[str]:
    """Bad addresses, and roles or databases that two stores share. It connects to nothing."""
    problems = []
    claimed: dict[tuple[str, str, str], str] = {}
    for store, schema in stores:
        for key, url in asdict(store).items():
            if url is None:
                continue
            setting = f"The {key} of {schema.store}"
            try:
                login = read_login(url, setting)
            except SettingsError as error:
                problems.append(str(error))
                continue
            for kind, name in (("role", login.role), ("database", login.database)):
                if not 0 < len(name.encode()) <= MAX_NAME_BYTES:
                    problems.append(f"{setting} must name a {kind}, in at most {MAX_NAME_BYTES} bytes.")
                    continue
                user = f"the {key} of {schema.store}" if kind == "role" else schema.store
                if (first := claimed.setdefault((login.server, kind, name), user)) != user:
                    problems.append(f"{setting} names the same {kind} as {first}. Give each its own.")
    return list(dict.fromkeys(problems))


async def initialise(stores: StoreSchemas, admin_urls: Sequence[str]) -> dict[str, list[str]]:
    """Provisions and migrates each store, and returns the migrations applied to each."""
    if problems := store_problems(stores):
        raise SettingsError(" ".join(problems))
    admins = {read_login(url, "An admin URL").server: url for url in admin_urls}
    logins = [(schema.store, *_logins(store, schema)) for store, schema in stores]
    servers = {owner.server for _, owner, _ in logins}
    if len(admins) == len(servers) == 1:  # the administrator may come another way, such as a Unix socket
        admins = dict(zip(servers, admins.values(), strict=True))
    if lacking := servers - admins.keys():
        raise SettingsError(f"Give an admin URL for the PostgreSQL server at {' and at '.join(sorted(lacking))}.")
    for name, owner, runtimes in logins:
        with _translate_errors(f"Cannot set up {name} at {owner.server}"):
            admin = await connect(admins[owner.server], timeout=CONNECT_TIMEOUT_S)
            try:
                for runtime in runtimes:
                    await _provision(admin, owner, runtime)
            finally:
                await admin.close()
    return await migrate_all(stores)


async def migrate_all(stores: StoreSchemas) -> dict[str, list[str]]:
    if problems := store_problems(stores):
        raise SettingsError(" ".join(problems))
    applied = {}
    for store, schema in stores:
        with _translate_errors(f"Cannot migrate {schema.store}"):
            applied[schema.store] = await migrate(store, schema)
    return applied


@contextlib.contextmanager
def _translate_errors(failure: str) -> Iterator[None]:
    try:
        yield
    except asyncpg.ClientConfigurationError as error:
        raise SettingsError(f"{failure}: {error}") from None
    except (OSError, asyncpg.PostgresError) as error:
        raise Unavailable(f"{failure}: {str(error) or 'no answer in time'}") from None


def _logins(store: Store, schema: Schema) -> tuple[Login, list[Login]]:
    if store.owner_url is None:
        raise SettingsError(f"The {schema.store} store has no owner_url, which setting it up needs.")
    owner = read_login(store.owner_url, "owner_url")
    runtimes = {key: read_login(url, key) for key, url in asdict(store).items() if url and key != "owner_url"}
    for key, runtime in runtimes.items():
        if owner.database != runtime.database:
            raise SettingsError(f"The {key} and owner_url of {schema.store} name different databases.")
    return owner, list(runtimes.values())


async def _provision(admin: Connection, owner: Login, runtime: Login) -> None:
    await lock_session(admin, Lock.PROVISIONING)
    database, owner_role = quote_identifier(owner.database), quote_identifier(owner.role)
    present_owner = await admin.fetchval(
        "SELECT pg_get_userbyid(datdba) FROM pg_database WHERE datname = $1", owner.database
    )
    if present_owner not in (None, owner.role):
        raise Refusal(None, f"The database {owner.database} exists and belongs to {present_owner}. Name another.")
    for login in (runtime, owner):
        is_superuser = await admin.fetchval("SELECT rolsuper FROM pg_roles WHERE rolname = $1", login.role)
        if is_superuser is None:
            password = f"'{_scram_verifier(login.password)}'" if login.password else "NULL"
            await admin.execute(f"CREATE ROLE {quote_identifier(login.role)} LOGIN PASSWORD {password}")
        elif is_superuser and login is runtime:
            raise Refusal(None, f"{login.role} is a superuser, so processes must not connect as it. Name another.")
    if not await admin.fetchval("SELECT pg_has_role($1, 'USAGE')", owner.role):
        await admin.execute(f"GRANT {owner_role} TO CURRENT_USER")  # a hosted server's admin is no superuser
    if present_owner is None:
        await admin.execute(f"CREATE DATABASE {database} OWNER {owner_role} TEMPLATE template0 ENCODING 'UTF8'")
    await admin.execute(
        f"REVOKE ALL ON DATABASE {database} FROM PUBLIC;"
        f"GRANT CONNECT ON DATABASE {database} TO {quote_identifier(runtime.role)}"
    )


def _scram_verifier(password: str) -> str:
    """Hashed here (RFC 5802), so that the password itself cannot reach the server's statement log."""
    salt = secrets.token_bytes(16)
    salted = hashlib.pbkdf2_hmac("sha256", unicodedata.normalize("NFKC", password).encode(), salt, SCRAM_ITERATIONS)
    stored_key = hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
    server_key = hmac.digest(salted, b"Server Key", "sha256")
    encoded = [base64.b64encode(part).decode() for part in (salt, stored_key, server_key)]
    return f"SCRAM-SHA-256${SCRAM_ITERATIONS}:{encoded[0]}${encoded[1]}:{encoded[2]}"
