"""A real PKCS#11 token for a test, from Debian's SoftHSM."""

import secrets
import subprocess
from pathlib import Path

import pytest

from gateway.core.settings import Pkcs11
from loadtests.harness.servers import system_program


def softhsm_token(folder, monkeypatch):
    """Settings for a new, empty token in `folder / "tokens"`, which child processes find by SOFTHSM2_CONF."""
    program = system_program("softhsm2-util", "softhsm2")
    module = Path(program).parents[1] / "lib/softhsm/libsofthsm2.so"
    if not module.exists():
        pytest.skip(f"needs {module}: sudo apt-get install softhsm2")
    (folder / "tokens").mkdir(exist_ok=True)
    (folder / "softhsm2.conf").write_text(f"directories.tokendir = {folder / 'tokens'}\nlog.level = ERROR\n")
    monkeypatch.setenv("SOFTHSM2_CONF", str(folder / "softhsm2.conf"))
    token, pin = f"test-{secrets.token_hex(4)}", secrets.token_hex(8)
    command = [program, "--init-token", "--free", "--label", token, "--pin", pin, "--so-pin", secrets.token_hex(8)]
    subprocess.run(command, check=True, capture_output=True)
    return Pkcs11(str(module), token, pin)
