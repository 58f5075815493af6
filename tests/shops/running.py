"""Runs a shop of sites/ as a process that can reach nothing but the api, redirected by the manual's own recipes."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import requests

from loadtests.harness.servers import system_program
from loadtests.harness.stack import WAIT_TIMEOUT_S, wait_for
from tests.shops import published
from tests.support.examples import files
from tests.support.shop import Shop
from tests.webhooks.merchant_view import listed

MANUAL = "docs/merchants/move-from-stripe.md"


def lay_out(directory):
    shutil.copytree(Path(__file__).parent / "sites", directory, dirs_exist_ok=True)
    for name, code in files(MANUAL).items():
        (directory / name).write_text(code)


def node(*arguments):
    program = system_program("node", "nodejs npm")
    return [program, "--require", "./fence.cjs", "--require", "./use_tillgate.cjs", *arguments]


class Site:
    """`with Site(…) as site`: a shop with a merchant of its own. `site.call(name, …)` runs one of its functions."""

    def __init__(self, stack, directory):
        self.shop, self._directory = Shop(stack, fresh=True), directory
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.endpoint_id = self._process = None
        self._env = {
            "HOME": str(directory),
            "SHOP_URL": self.url,
            "TILLGATE_API": stack.api,
            "TILLGATE_CDE": stack.cde,
            "SECRET_KEY": self.shop.merchant["secret_key"],
            "PUBLISHABLE_KEY": self.shop.merchant["publishable_key"],
        }
        lay_out(directory)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._process:
            self._process.kill()
            self._process.wait()
        self._listener.close()
        for endpoint in self.shop.v1.webhook_endpoints.list().data:
            self.shop.v1.webhook_endpoints.delete(endpoint.id)
        assert self.complaints() == ""

    def subscribe(self, path, types):
        endpoint = self.shop.v1.webhook_endpoints.create({"url": self.url + path, "enabled_events": types})
        self.endpoint_id, self._env["WEBHOOK_SECRET"] = endpoint.id, endpoint.secret

    def start_django(self, project, library):
        with ThreadPoolExecutor() as pool:
            folders = pool.map(published.python_packages, ("django", library))
        self._env["PYTHONPATH"] = os.pathsep.join(map(str, folders))
        self._start([sys.executable, "-S", "serve.py", project])  # -S leaves out our own packages

    def start_node(self, script):
        (self._directory / "node_modules").symlink_to(published.node_modules())
        self._start(node(script))

    def _start(self, command):
        with self._listener, (self._directory / "errors").open("a") as errors:
            self._process = subprocess.Popen(
                command, cwd=self._directory, env=self._env, stdin=self._listener, stderr=errors
            )

    def complaints(self):
        """What the shop and its libraries have logged since this was last asked."""
        with (self._directory / "errors").open("a+") as errors:
            errors.seek(0)
            logged = errors.read()
            errors.truncate(0)
        return logged

    def call(self, name, *arguments):
        try:
            answer = requests.post(f"{self.url}/call/{name}", json=arguments, timeout=WAIT_TIMEOUT_S)
            answer.raise_for_status()
        except requests.RequestException as error:
            raise AssertionError(f"{name}: {error}\n{self.complaints()}") from None
        return answer.json()

    def hears(self, event_type, object_id):
        """Waits until the shop has answered such an event, and checks that it has refused no delivery."""

        def answered():
            wanted = {event["id"] for event in listed(self.shop, type=event_type) if event["object_id"] == object_id}
            attempts = listed(self.shop, "/v1/webhook_attempts", webhook_endpoint=self.endpoint_id)
            assert [each for each in attempts if each["failure_reason"] == "http_status"] == [], self.complaints()
            return wanted and wanted <= {each["event"] for each in attempts if each["status"] == "succeeded"}

        wait_for(answered)


@contextlib.contextmanager
def only_asking(page, origins):
    """Fails if a page or frame of the tab's browser context asks for anything at another origin."""
    asked = []
    page.context.on("request", lambda request: asked.append(request.url))
    yield
    strangers = {f"{url.scheme}://{url.netloc}" for url in map(urlsplit, asked) if url.netloc} - set(origins)
    assert not strangers, f"The browser asked {strangers}."
