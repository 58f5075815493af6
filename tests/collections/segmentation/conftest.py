import pytest

from tests.support.collections import collections_service


@pytest.fixture
async def service(postgres):
    async with collections_service(postgres) as running:
        yield running
