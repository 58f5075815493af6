import pytest

from gateway.books.ledger.poster import loop
from tests.support.payouts import open_office


@pytest.fixture
async def unlisted_office(postgres, tmp_path, monkeypatch):
    """With no sanctions list."""
    monkeypatch.setattr(loop, "HOUSEKEEPING_S", 0.1)
    async with open_office(postgres, tmp_path) as office:
        yield office


@pytest.fixture
async def office(unlisted_office):
    await unlisted_office.import_list()
    return unlisted_office
