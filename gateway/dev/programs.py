"""Installs PostgreSQL and Redis from conda-forge into the user's cache, once."""

import asyncio
import fcntl
import os
import shutil
import sys
from pathlib import Path

from gateway.core.errors import Unavailable
from gateway.core.settings import SettingsError

PACKAGES = ("postgresql 18.*", "redis-server >=8,<9")
PREFIX_NAME = "postgresql-18-redis-8"  # other major versions would be installed beside these


def server_programs(named: str | None = None) -> Path:
    """The folder that holds initdb, postgres and redis-server: the one named, or else our own."""
    if named is not None:
        return Path(named).expanduser().absolute()
    return installed("PostgreSQL and Redis", PREFIX_NAME, PACKAGES) / "bin"


def installed(what: str, prefix_name: str, packages: tuple[str, ...]) -> Path:
    """The folder into which these packages have been installed."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "tillgate"
    prefix = cache / prefix_name
    # The programs have their folder's path written into them, so they cannot be moved in when complete.
    complete = prefix / "complete"
    if not complete.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "install.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                print(f"Installing {what} into {prefix}. This happens once.", file=sys.stderr)
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_install(what, prefix, packages))
                complete.touch()
    return prefix


def program_path(programs: Path, name: str) -> str:
    if shutil.which(name, path=programs) is None:
        raise SettingsError(f"{programs} has no {name}. Correct `programs` in [dev], or leave it out.")
    return str(programs / name)


async def _install(what: str, prefix: Path, packages: tuple[str, ...]) -> None:
    import rattler  # a large library that only the first start needs
    from rattler import exceptions

    try:
        records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, show_progress=True)
    except (exceptions.GatewayError, exceptions.SolverError, exceptions.InstallerError) as error:
        raise Unavailable(
            f"Cannot install {what} from conda-forge: {error}. "
            "Try again, or name existing servers or programs in the [dev] section of the settings."
        ) from None
