import random

import asyncpg
import pytest

from gateway.storage.bulk import copy_rows
from gateway.storage.schema import Schema
from loadtests.harness.servers import fresh_store

PIECES = ("a", "é", "%s", "\\", "\\N", "\\.", "\t", "\n", "\r", '"', " ")


async def test_copied_text_is_stored_unchanged_and_the_store_checks_the_range_of_numbers(postgres):
    store, draw = await fresh_store(postgres, Schema("books", "sandbox", ())), random.Random(0)
    owner = await asyncpg.connect(store.owner_url)
    try:
        await owner.execute("CREATE TABLE copied (number bigint, words text)")
        for null in (None, "") * 100:
            rows = [(n, "".join(draw.choices(PIECES, k=draw.randrange(3)))) for n in range(draw.randrange(1, 4))]
            await copy_rows(owner, "public.copied", ("number", "words"), [c for row in rows for c in row], null=null)
            stored = await owner.fetch("DELETE FROM copied RETURNING *")
            assert sorted(map(tuple, stored)) == [(n, None if words == null else words) for n, words in rows]
        with pytest.raises(asyncpg.DataError):
            await copy_rows(owner, "copied", ("number",), [2**63])
    finally:
        await owner.close()
