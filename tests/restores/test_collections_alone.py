"""A collections host whose settings name no other store still has a witness: the file beside them."""

from gateway.core.settings import Collections, Settings
from gateway.storage.connection import connect
from gateway.storage.restores.detection import detect_restores
from loadtests.harness.servers import fresh_store
from tests.support.collections import SCHEMA


async def test_a_store_that_is_behind_the_file_is_closed_and_its_search_index_is_discarded(postgres, tmp_path):
    store = await fresh_store(postgres, SCHEMA)
    settings = Settings("sandbox", collections=Collections(store, "k" * 32), watermarks_file=str(tmp_path / "marks"))
    owner = await connect(store.owner_url)
    await owner.execute("INSERT INTO search_indexes (name) VALUES ('accounts-1')")
    assert (await detect_restores(settings)).closed == set()
    assert await owner.fetchval("SELECT is_ahead FROM search_indexes") is False

    await owner.execute("UPDATE store_runs SET reached_ms = reached_ms - 1")  # as a snapshot has it
    assert (await detect_restores(settings)).closed == {"collections"}
    assert await owner.fetchval("SELECT is_ahead FROM search_indexes") is True
    await owner.close()
