"""Folders that are slow to make, and so are kept in the user's cache from one run to the next."""

import fcntl
import os
import shutil
from pathlib import Path


def cached(name, make):
    """The folder of this name. `make(folder)` fills it, unless an earlier call got to the end of that."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "tillgate"
    folder = cache / name
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            (folder / "complete").touch()
    return folder
