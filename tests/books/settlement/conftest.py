import pytest

from gateway.books.settlement.checks import settlement_adds_up
from tests.support.settlement import matcher_beside


@pytest.fixture
async def matcher(ledger):
    """Whatever a test does with it, settlement's invariants hold afterwards."""
    with matcher_beside(ledger) as made:
        yield made
    assert [each async for each in settlement_adds_up(ledger.books)] == []
