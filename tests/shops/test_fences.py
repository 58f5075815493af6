"""The other tests here would fail if a library strayed. Each stray goes to a listener of this test's own."""

import socket
import subprocess
import sys

import pytest

from tests.shops.running import lay_out, node, only_asking

PYTHON = """
import fence, sys, urllib.request
try:
    urllib.request.urlopen(sys.argv[1], timeout=5)
except BaseException:
    pass
"""
ASKERS = {
    "python": lambda: [sys.executable, "-S", "-c", PYTHON],
    "node https": lambda: node("--eval", "https.get(process.argv[1]).on('error', () => {})"),
    "node fetch": lambda: node("--eval", "fetch(process.argv[1]).catch(() => {})"),
}


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
@pytest.mark.parametrize("asker", ASKERS)
def test_a_process_is_ended_before_it_connects_elsewhere_though_it_swallows_errors(asker, host, tmp_path):
    lay_out(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as api, socket.create_server(("127.0.0.1", 0)) as elsewhere:
        env = {"TILLGATE_API": f"http://127.0.0.1:{api.getsockname()[1]}"}
        command = [*ASKERS[asker](), f"https://{host}:{elsewhere.getsockname()[1]}/"]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=60)
        assert done.returncode == 1
        assert done.stderr.startswith("Stopped on the way to")
        elsewhere.setblocking(False)
        with pytest.raises(BlockingIOError):
            elsewhere.accept()


def test_a_page_that_asks_another_origin_fails_its_test(stack, page):
    with pytest.raises(AssertionError, match=stack.cde), only_asking(page, [stack.api]):
        page.set_content(f'<script src="{stack.cde}/v1/tillgate.js"></script>')
