import pytest

from gateway.books.settlement.checks import settlement_adds_up
from tests.support.books import Ledger, ledger_stores
from tests.support.settlement import matcher_beside


@pytest.fixture
async def ledger(postgres):
    async with Ledger(*await ledger_stores(postgres)) as made:
        yield made


@pytest.fixture
async def matcher(ledger):
    """Whatever a test does with it, settlement's invariants hold afterwards."""
    with matcher_beside(ledger) as made:
        yield made
    assert [each async for each in settlement_adds_up(ledger.books)] == []
