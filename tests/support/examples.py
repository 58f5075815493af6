"""Takes the fenced examples out of a Markdown page, and runs them against a stack as a reader would."""

import contextlib
import json
import os
import re
import subprocess
import sys

from loadtests.harness.stack import ROOT, WAIT_TIMEOUT_S

_FENCE = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_FILE_NAME = re.compile(r"(?:#|//|<!--) ([\w/]+\.\w+)(?:, continued)?(?: -->)?\n")
_ORIGIN = re.compile(r"https?://[^/\s'\"]*")
_STRICT_CURL = 'curl() { command curl --silent --show-error --fail-with-body "$@"; }\n'


def blocks(page, language):
    return [code for tag, code in _FENCE.findall((ROOT / page).read_text()) if tag == language]


def files(page):
    """The blocks that open with a comment naming a file, joined by that name."""
    found = {}
    for _, code in _FENCE.findall((ROOT / page).read_text()):
        if named := _FILE_NAME.match(code):
            found[named[1]] = found.get(named[1], "") + code + "\n"
    return found


class Reader:
    """A directory whose `.tillgate/stack.json` tells of the shop's stack and merchant."""

    def __init__(self, shop, directory):
        self.shop, self.directory = shop, directory
        self.env = os.environ | {"PYTHONUNBUFFERED": "1"}
        self.write({".tillgate/stack.json": json.dumps(shop.stack.info | {"merchant": shop.merchant})})

    def write(self, files):
        for name, text in files.items():
            (self.directory / name).parent.mkdir(exist_ok=True)
            (self.directory / name).write_text(text)

    def run(self, *command):
        done = subprocess.run(
            command, cwd=self.directory, env=self.env, capture_output=True, text=True, timeout=WAIT_TIMEOUT_S
        )
        assert done.returncode == 0, f"{command[-1]}\n{done.stdout}{done.stderr}"
        return done.stdout

    @contextlib.contextmanager
    def serving(self, script):
        """Gives a function that returns what the script has printed so far."""
        log = self.directory / f"{script}.log"
        with log.open("w") as output:
            command = [sys.executable, script]
            process = subprocess.Popen(command, cwd=self.directory, env=self.env, stdout=output, stderr=output)
        try:
            yield log.read_text
        finally:
            process.kill()
            process.wait()

    def python(self, code):
        return self.run(sys.executable, "-c", "import stripe; stripe.enable_telemetry = False\n" + self._aimed(code))

    def shell(self, code):
        """A curl that gets an error status fails the test."""
        return self.run("bash", "-euo", "pipefail", "-c", _STRICT_CURL + self._aimed(code))

    def _aimed(self, code):
        """Puts in the stack's own addresses and keys where a page shows dev's default ports and `sk_test_…`."""
        shop = self.shop
        own = {"http://127.0.0.1:8700": shop.api, "http://127.0.0.1:8701": shop.cde}
        own["http://127.0.0.1:8702"] = shop.sandbox
        strangers = set(_ORIGIN.findall(code)) - own.keys()
        assert not strangers, f"An example that is run may name only the stack, not {strangers}."
        code = _ORIGIN.sub(lambda origin: own[origin[0]], code)
        keys = shop.merchant
        return code.replace("sk_test_…", keys["secret_key"]).replace("pk_test_…", keys["publishable_key"])
