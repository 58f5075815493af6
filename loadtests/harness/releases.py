"""The first release, taken from this repository's history and built once into the user's cache."""

import fcntl
import io
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

import pytest

from loadtests.harness.stack import ROOT

FIRST_RELEASE = "f7ae0038f1c88c79304de1a7b1326a2d2de3a360"

_PACKAGED = ("adapters", "cde_proxy", "docs", "gateway", "hotpath", "pyproject.toml", "README.md", "setup.py")


def first_release():
    """Its folder, from which this interpreter can run it."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "tillgate"
    folder = cache / f"release-{FIRST_RELEASE[:7]}-{sysconfig.get_config_var('SOABI')}"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "release.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            _extract(FIRST_RELEASE, folder)
            _build(folder)
            (folder / "complete").touch()
    return folder


def _extract(commit, folder):
    if shutil.which("git") is None:
        pytest.skip("git is not installed")
    archive = subprocess.run(["git", "archive", commit, *_PACKAGED], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"This checkout's history lacks the release {commit[:7]}. Try `git fetch --unshallow`.")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)  # which Debian 12's Python lacks
        files.extractall(folder)


def _build(folder):
    for arguments in (["setup.py", "build_ext", "--inplace"], ["-m", "compileall", "-q", "."]):
        done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
