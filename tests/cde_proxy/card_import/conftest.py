import pytest

from tests.support.card_exports import gnupg


@pytest.fixture(scope="session")
def gpg():
    with gnupg() as made:
        yield made
