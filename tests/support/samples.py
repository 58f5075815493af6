"""Locates the public sample files, which are kept beside the checkout rather than in it."""

from pathlib import Path

import pytest

SAMPLES = Path(__file__).resolve().parents[3] / "shared" / "data"


def sample_path(name):
    """Return the file or folder `name`, or skip the test that asked for it."""
    path = SAMPLES / name
    if not path.exists():
        pytest.skip(f"the public samples are not part of the repository, and {path} is absent")
    return path
