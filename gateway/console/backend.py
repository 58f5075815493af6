"""The stores, replicas and keys that the console's pages use."""

import contextlib

from msgspec.structs import replace

from adapters.registry import connected_providers
from gateway.books.approvals.executor import ApprovalExecutor
from gateway.console.report_cache import ReportCache
from gateway.console.tokens import Sealer
from gateway.core.errors import no_such
from gateway.core.ids import shard_of
from gateway.core.settings import Settings, Store, required
from gateway.inspection.stores import Stores
from gateway.operators.notary import Notary
from gateway.storage.database import Database
from gateway.storage.stores import books_database, collections_database, shard_databases


class Backend:
    """Actions, and the pages that offer them, use `stores` and `books`. Other pages read from the replicas."""

    def __init__(self, settings: Settings, control: Database, stack: contextlib.AsyncExitStack) -> None:
        def closed_at_exit(database: Database) -> Database:
            stack.push_async_exit(database)
            return database

        def stores(given: Settings) -> Stores:
            collections = closed_at_exit(collections_database(given)) if given.collections else None
            return Stores(
                given,
                control,
                [*map(closed_at_exit, shard_databases(given))],
                None,
                closed_at_exit(books_database(given)),
                collections,
            )

        self.settings, self.section, self.control = settings, required(settings.console, "console"), control
        self.signer, self.sealer = Notary(settings), Sealer(self.section.secret)
        self.providers = connected_providers(settings)
        self.stores, self.replicas = stores(settings), stores(replica_settings := _on_replicas(settings))
        self.books, self.books_replica = required(self.stores.books, "books"), required(self.replicas.books, "books")
        # For reports that may read many rows. Its only time limit is `report_cache.time_limit`.
        self.bulk_books_replica = closed_at_exit(books_database(replica_settings, bulk=True))
        self.executor = ApprovalExecutor(control, closed_at_exit(books_database(settings, bulk=True)), self.signer)
        self.report_cache = ReportCache()


def shard_for(stores: Stores, object_id: str) -> Database:
    if (number := shard_of(object_id)) is None or number >= len(stores.shards):
        raise no_such("object", object_id)
    return stores.shards[number]


def _on_replicas(settings: Settings) -> Settings:
    replicas, collections = required(settings.console, "console").replicas, settings.collections
    if collections and replicas.collections:
        collections = replace(collections, store=Store(replicas.collections))
    return replace(
        settings,
        shards=tuple(map(Store, replicas.shards)) or settings.shards,
        books=Store(replicas.books) if replicas.books else settings.books,
        collections=collections,
    )
