"""The manual's recipes also redirect the current SDKs, which are newer than those of the three shops."""

import subprocess
import sys

from tests.shops.running import lay_out

PYTHON = """
import fence, use_tillgate, os, stripe
key = os.environ["SECRET_KEY"]
print(stripe.Account.retrieve(api_key=key).id, stripe.StripeClient(key).v1.accounts.retrieve_current().id)
"""


def test_the_python_recipe_moves_the_global_calls_and_a_clients(shop, tmp_path):
    lay_out(tmp_path)
    env = {"HOME": str(tmp_path), "TILLGATE_API": shop.api, "SECRET_KEY": shop.merchant["secret_key"]}
    done = subprocess.run([sys.executable, "-c", PYTHON], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.stdout.split() == [shop.merchant["id"]] * 2, done.stderr
