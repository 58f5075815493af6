import pytest

from tests.support.finance import open_finance


@pytest.fixture
async def finance(postgres, tmp_path):
    async with open_finance(postgres, tmp_path) as made:
        yield made
