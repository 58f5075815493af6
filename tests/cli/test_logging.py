"""What a command logs never mixes with what it reports."""

import subprocess
import sys

LOGS_ON_EXIT = """
import atexit
from gateway.cli.main import main
from gateway.core.logs import log
atexit.register(lambda: log.warning("held", key="sk_test_abc"))
main()
"""


def test_a_commands_log_lines_go_to_standard_error_with_secrets_masked():
    done = subprocess.run([sys.executable, "-c", LOGS_ON_EXIT, "serve", "--help"], capture_output=True, text=True)
    assert ('"event":"held"' in done.stderr, "sk_test_abc" in done.stderr, "held" in done.stdout) == (
        True,
        False,
        False,
    )
