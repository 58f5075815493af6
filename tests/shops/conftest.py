import pytest

from tests.shops.running import only_asking


@pytest.fixture
def buyer(page, site):
    """A tab that may ask only the module's shop and the stack."""
    with only_asking(page, (site.url, site.shop.api, site.shop.cde, site.shop.sandbox)):
        yield page


@pytest.fixture(autouse=True)
def nothing_is_logged(request):
    """A library that meets an answer it does not expect often just logs it, and goes on."""
    site = request.getfixturevalue("site") if "site" in request.fixturenames else None
    yield
    assert site is None or site.complaints() == ""
