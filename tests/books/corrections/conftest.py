import pytest

from tests.books.corrections.office import installation, open_office


@pytest.fixture(scope="module")
def installed(postgres, tmp_path_factory):
    with installation(postgres, tmp_path_factory.mktemp("office")) as settings:
        yield settings


@pytest.fixture
async def office(installed):
    async with open_office(installed) as opened:
        yield opened
