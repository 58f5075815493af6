"""The curl and Python examples of a page work as they are printed."""

import pytest

from loadtests.harness.servers import system_program
from tests.support.examples import Reader, blocks
from tests.support.shop import Shop


@pytest.mark.parametrize("page", ["README.md", "docs/merchants/api.md", "docs/payment-walkthrough.md"])
def test_a_pages_examples_each_make_a_payment(page, stack, tmp_path):
    system_program("curl", "curl")
    shop = Shop(stack, fresh=True)
    reader = Reader(shop, tmp_path)
    curls = [code for code in blocks(page, "sh") if "curl " in code]
    scripts = [
        (run, "\n".join(codes))
        for run, codes in ((reader.shell, curls), (reader.python, blocks(page, "python")))
        if codes
    ]
    assert scripts, f"{page} has no example"
    for run, code in scripts:
        before = len(shop.v1.charges.list({"limit": 100}).data)
        run(code)
        assert len(shop.v1.charges.list({"limit": 100}).data) > before
