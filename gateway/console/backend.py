"""What the pages read from and act on: the stores and their replicas."""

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
    """`stores` and `books` are for acting, and for the page on which one acts. The replicas are for the rest."""

    def __init__(self, settings: Settings, control: Database, stack: contextlib.AsyncExitStack) -> None:
        def kept(database: Database) -> Database:
            stack.push_async_exit(database)
            return database

        def stores(its: Settings) -> Stores:
            collections = kept(collections_database(its)) if its.collections else None
            return Stores(
                its, control, [*map(kept, shard_databases(its))], None, kept(books_database(its)), collections
            )

        self.settings, self.section, self.control = settings, required(settings.console, "console"), control
        self.signer, self.seals = Notary(settings), Sealer(self.section.secret)
        self.providers = connected_providers(settings)
        self.stores, self.replicas = stores(settings), stores(reading := _on_replicas(settings))
        self.books, self.books_replica = required(self.stores.books, "books"), required(self.replicas.books, "books")
        # For what may read many rows. It has no time limit but the one in `costly`.
        self.whole_books_replica = kept(books_database(reading, bulk=True))
        self.executor = ApprovalExecutor(control, kept(books_database(settings, bulk=True)), self.signer)
        self.recent = ReportCache()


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
