import pytest

from gateway.books.settlement.checks import check_settlement
from tests.support.settlement import matcher_beside


@pytest.fixture
async def matcher(ledger):
    """Whatever a test does with it, settlement's invariants hold afterwards."""
    with matcher_beside(ledger) as made:
        yield made
    assert [each async for each in check_settlement(ledger.books)] == []
