"""`tillgate collections search`: the OpenSearch read model."""

import typer

from gateway.cli import identity
from gateway.cli.audited_reads import SUPPORT, audited_read
from gateway.cli.collections.formatting import report_record
from gateway.cli.identity import As, audited_change
from gateway.cli.shell import REFUSED, AsJson, group, report
from gateway.collections.segmentation.search import open_indexer
from gateway.core.settings import OpenSearch, Settings, required
from gateway.operators.operator import OperatorRole
from gateway.storage.stores import collections_database

app = group()
search_app = group("The OpenSearch read model.", under=app, name="search")


def _opensearch(settings: Settings) -> OpenSearch:
    return required(required(settings.collections, "collections").opensearch, "collections.opensearch")


@audited_change(search_app, "rebuild")
async def rebuild(settings: Settings, actor: As = None, as_json: AsJson = False) -> None:
    """Fill a new index from the decision records, and then put it in the old one's place."""
    await identity.record_action(settings, actor, OperatorRole.ADMIN, "collections.rebuild", "search", {})
    async with (
        collections_database(settings, bulk=True) as store,
        open_indexer(_opensearch(settings), store) as search,
    ):
        count = await search.rebuild()
    report({"decisions": count}, as_json, f"Rebuilt the index from {count} decision records.")


@audited_read(search_app, "check", SUPPORT, unmasked="agreed")
async def check(settings: Settings, as_json: AsJson = False) -> None:
    """Compare each queue's order in OpenSearch with PostgreSQL's. Exits with 1 on any difference."""
    async with (
        collections_database(settings, bulk=True) as store,
        open_indexer(_opensearch(settings), store) as search,
    ):
        found = await search.compare()
    lines = [
        f"{each.queue}: "
        + (f"at {each.agreed + 1}, {each.difference}" if each.difference else f"all {each.agreed} agree")
        for each in found
    ]
    report_record({"queues": found}, as_json, lines)
    if any(each.difference for each in found):
        raise typer.Exit(REFUSED)
