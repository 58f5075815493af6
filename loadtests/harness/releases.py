"""The first release, taken from this repository's history and built once into the user's cache."""

import io
import shutil
import subprocess
import sys
import sysconfig
import tarfile

import pytest

from loadtests.harness.cache import cached
from loadtests.harness.stack import ROOT

FIRST_RELEASE = "f7ae0038f1c88c79304de1a7b1326a2d2de3a360"

_PACKAGED = ("adapters", "cde_proxy", "docs", "gateway", "hotpath", "pyproject.toml", "README.md", "setup.py")


def first_release():
    """Its folder, from which this interpreter can run it."""

    def make(folder):
        _extract(FIRST_RELEASE, folder)
        _build(folder)

    return cached(f"release-{FIRST_RELEASE[:7]}-{sysconfig.get_config_var('SOABI')}", make)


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
