"""Installs the pinned libraries into the user's cache. Their requirements clash with ours and with each other's.

A test installs what it lacks. `python -m tests.shops.published` installs them all ahead of the tests.
"""

import hashlib
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from loadtests.harness.cache import cached
from loadtests.harness.servers import system_program

PINS = Path(__file__).parent / "pins"
NPM_OPTIONS = ("--legacy-peer-deps", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier")


def python_packages(name):
    """A folder for PYTHONPATH, with the packages of pins/NAME.txt."""
    pins = PINS / f"{name}.txt"
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--disable-pip-version-check"]
    return cached(
        f"{name}-{_digest(pins)}-{sysconfig.get_config_var('SOABI')}",
        lambda folder: run(folder, *pip, "--target", ".", "--requirement", pins),
    )


def node_modules():
    lock = PINS / "package-lock.json"

    def install(folder):
        for source in (lock, PINS / "package.json"):
            shutil.copy(source, folder)
        run(folder, system_program("npm", "nodejs npm"), "ci", "--prefer-offline", *NPM_OPTIONS)

    return cached(f"medusa-{_digest(lock)}", install) / "node_modules"


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def _digest(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()[:12]


if __name__ == "__main__":
    for pinned in PINS.glob("*.txt"):
        python_packages(pinned.stem)
    node_modules()
