"""Stripe's Node SDK works unmodified, and its types are true of our objects."""

import json
import shutil
from pathlib import Path

import pytest

from loadtests.harness.servers import system_program
from loadtests.harness.stack import get
from tests.shops.running import lay_out, node
from tests.support.examples import Reader, blocks
from tests.support.shop import Shop

CLIENT = """
import {{ readFileSync }} from "node:fs";
import Stripe from "stripe";
const stack = JSON.parse(readFileSync(".tillgate/stack.json", "utf8"));
{guide}
export {{ stack, tillgate }};
"""
PLUG_IN = """
import { createRequire } from "node:module";
import Imported from "stripe";
const Required = createRequire(`${process.cwd()}/`)("stripe");
for (const Stripe of [Imported, Required]) {
  console.log((await new Stripe(process.argv[1]).accounts.retrieveCurrent()).id);
}
"""


@pytest.fixture(scope="module")
def project(stack, tmp_path_factory):
    system_program("node", "nodejs npm")
    npm = system_program("npm", "nodejs npm")
    project = Reader(Shop(stack, fresh=True), tmp_path_factory.mktemp("node"))
    for source in Path(__file__).parent.glob("*.js*"):
        shutil.copy(source, project.directory)
    project.run(npm, "ci", "--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier")
    return project


def test_a_whole_integration_runs_on_the_client_that_the_guide_shows(project):
    (guide,) = blocks("docs/merchants/take-a-payment.md", "js")
    project.write({"client.js": CLIENT.format(guide=guide)})
    report = project.run("node", "--test-reporter=tap", "integration.js")
    assert "# pass 7\n# fail 0\n" in report


def test_objects_have_every_field_that_the_sdks_types_require(project):
    project.write({"openapi.json": get(f"{project.shop.api}/openapi.json")})
    found = json.loads(project.run("node", "shapes.js"))
    assert {"Charge.payment_method_details.card.checks", "PaymentIntent.shipping.address"} <= set(found["compared"])
    assert (found["missing"], found["neverNull"]) == ([], [])


def test_the_recipe_for_a_plug_in_redirects_both_builds_of_the_sdk(project):
    lay_out(project.directory)
    project.env["TILLGATE_API"] = project.shop.api
    merchant = project.shop.merchant
    assert (
        project.run(*node("--input-type=module", "--eval", PLUG_IN, merchant["secret_key"])).split()
        == [merchant["id"]] * 2
    )
