"""The stores: which packages' migrations make up each one, and how to open it from the settings."""

import re

from gateway.core.errors import UsageError
from gateway.core.settings import Settings, Store, required
from gateway.storage.database import Database
from gateway.storage.schema import Schema

_RESTORES = "gateway.storage.restores"
_CHANGES = "gateway.storage.changes"
_CONTROL = (
    _CHANGES,
    "gateway.storage",
    _RESTORES,
    "gateway.merchants",
    "gateway.operators",
    "gateway.payments.resolution",
    "gateway.payments.routing",
    "gateway.books.recovery",
)
_SHARD = (
    _RESTORES,
    _CHANGES,
    "gateway.events",
    "gateway.events.kafka",
    "gateway.payments",
    "gateway.payments.erasure",
    "gateway.payments.imports",
    "gateway.payments.recovery",
    "gateway.webhooks",
)
_VAULT = (_RESTORES, "cde_proxy")
_BOOKS = (
    _RESTORES,
    "gateway.events",
    "gateway.books.ledger",
    "gateway.books.projections",
    "gateway.books.approvals",
    "gateway.books.breaks",
    "gateway.books.settlement",
    "gateway.books.payouts",
    "gateway.books.bank",
    "gateway.books.closing",
)
_COLLECTIONS = (_RESTORES, "gateway.collections.segmentation", "gateway.collections.convergence")


def control_schema(settings: Settings) -> Schema:
    return Schema("control", settings.mode, _CONTROL)


def shard_schema(settings: Settings, number: int) -> Schema:
    return Schema(f"shard {number}", settings.mode, _SHARD)


def vault_schema(settings: Settings) -> Schema:
    return Schema("vault", settings.mode, _VAULT)


def books_schema(settings: Settings) -> Schema:
    return Schema("books", settings.mode, _BOOKS, "gateway.console")


def collections_schema(settings: Settings) -> Schema:
    return Schema("collections", settings.mode, _COLLECTIONS)


def configured_stores(settings: Settings) -> list[tuple[Store, Schema]]:
    """Every store that this settings file names."""
    stores = [
        (settings.control, control_schema(settings)),
        *((shard, shard_schema(settings, number)) for number, shard in enumerate(settings.shards)),
        (settings.vault, vault_schema(settings)),
        (settings.books, books_schema(settings)),
        (settings.collections.store if settings.collections else None, collections_schema(settings)),
    ]
    return [(store, schema) for store, schema in stores if store is not None]


def database_named(settings: Settings, name: str, *, bulk: bool = False) -> Database:
    """`shard 0` may be typed as `shard-0`, `shard_0` or `shard0`."""
    wanted = re.sub(r"^shard[-_ ]?", "shard ", name.strip().lower())
    stores = configured_stores(settings)
    for store, schema in stores:
        if schema.store == wanted:
            return Database(store, schema, bulk=bulk)
    names = ", ".join(schema.store.replace(" ", "-") for _, schema in stores)
    raise UsageError(f"The settings have no store called {name!r}. They have: {names}.")


def control_database(settings: Settings, *, bulk: bool = False) -> Database:
    return Database(required(settings.control, "control"), control_schema(settings), bulk=bulk)


def shard_databases(settings: Settings, *, bulk: bool = False) -> list[Database]:
    return [
        Database(shard, shard_schema(settings, number), bulk=bulk)
        for number, shard in enumerate(required(settings.shards, "shards"))
    ]


def vault_database(settings: Settings, *, bulk: bool = False) -> Database:
    return Database(required(settings.vault, "vault"), vault_schema(settings), bulk=bulk)


def books_database(settings: Settings, *, bulk: bool = False) -> Database:
    return Database(required(settings.books, "books"), books_schema(settings), bulk=bulk)


def collections_database(settings: Settings, *, bulk: bool = False) -> Database:
    return Database(required(settings.collections, "collections").store, collections_schema(settings), bulk=bulk)


def projections_database(settings: Settings, *, guarded: bool = True) -> Database | None:
    """The books as the api and the dispatcher may see them, or None if the settings give no way in."""
    url = (
        (settings.api and settings.api.books_url)
        or settings.dispatcher.books_url
        or (settings.books and settings.books.reader_url)
    )
    return Database(Store(url), books_schema(settings), guarded=guarded) if url else None
