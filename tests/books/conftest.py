import pytest

from tests.support.books import Ledger, ledger_stores


@pytest.fixture
async def ledger(postgres):
    async with Ledger(*await ledger_stores(postgres)) as made:
        yield made
