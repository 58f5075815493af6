import pytest

from gateway.books.ledger.poster import loop
from tests.support.payouts import open_office


@pytest.fixture
async def office(postgres, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "HOUSEKEEPING_S", 0.1)
    async with open_office(postgres, tmp_path) as office:
        yield office
