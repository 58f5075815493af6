"""The manual's pages on segmentation, followed on the real stack."""

import re
import tomllib

import msgspec

from gateway.collections.segmentation.routes import SegmentationRoutes
from gateway.core.settings import Collections
from loadtests.harness.servers import system_program
from loadtests.harness.stack import ROOT
from tests.support.examples import Reader, blocks

API_PAGE = "docs/collections/api.md"


def test_the_first_run_queues_an_account_that_the_command_explains(shop, tmp_path):
    system_program("curl", "curl")
    reader, info = Reader(shop, tmp_path), shop.stack.info
    reader.env |= {"COLLECTIONS": info["collections"], "KEY": info["collections_key"]}
    queue_an_account, _ = blocks("docs/collections/README.md", "sh")
    assert '"accountId":"A000004821","position":' in reader.shell(queue_an_account)
    assert "A000004821 is LATE" in shop.stack.cli("collections", "explain", "A000004821").stdout


async def test_the_page_has_every_route_and_its_code_and_settings_work(service):
    section, _ = (ROOT / API_PAGE).read_text().split("## Convergence routes")
    listed = set(re.findall(r"^\| `(GET|POST) (\S+)` \|", section, re.MULTILINE))
    assert listed == {route[:2] for route in SegmentationRoutes(service.context, None, None, None).table()}
    exec(blocks(API_PAGE, "python")[0], {})
    [settings] = blocks("docs/collections/run-the-service.md", "toml")
    msgspec.convert(tomllib.loads(settings)["collections"], Collections)
