"""A stack's folder: its locks, and what it remembers between runs."""

import contextlib
import fcntl
import hmac
import secrets
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from gateway.core.errors import Refusal
from gateway.core.reaper import ABORT_TIMEOUT_S
from gateway.core.settings import SettingsError
from gateway.dev.files import write_private
from gateway.merchants.onboarding import NewMerchant

SETTINGS_FILE = "tillgate.toml"
STACK_FILE = "stack.json"
STATE_FILE = "state.json"


class State(Struct, frozen=True):
    seed: str
    shards: int = 1
    merchant: NewMerchant | None = None  # kept here because the database holds only hashes of its keys

    def secret(self, purpose: str) -> str:
        """Each password is derived, so a store that a later version adds needs nothing new to be saved."""
        return hmac.new(self.seed.encode(), purpose.encode(), "sha256").hexdigest()[:48]


@contextlib.contextmanager
def occupy(folder: Path) -> Iterator[int]:
    """Keeps other stacks out. Yields a lock that is to stay open for as long as any child lives."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    for name in ("run", "logs", "keys"):
        (folder / name).mkdir(0o700, exist_ok=True)
    with (folder / "run/dev.lock").open("w") as own, (folder / "run/children.lock").open("w") as children:
        if not _locked(own.fileno()):
            raise Refusal(None, f"Another `tillgate dev` is running in {folder}. Stop it, or choose another --dir.")
        (folder / STACK_FILE).unlink(missing_ok=True)
        deadline = time.monotonic() + ABORT_TIMEOUT_S + 3
        while not _locked(children.fileno()):  # a killed stack's children are still being ended
            if time.monotonic() > deadline:
                raise Refusal(None, f"The last stack in {folder} has not finished stopping. Try again.")
            time.sleep(0.05)
        yield children.fileno()


def _locked(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def read_state(folder: Path) -> State:
    path = folder / STATE_FILE
    advice = "Restore it, or start afresh with another --dir."
    if path.exists():
        try:
            return msgspec.json.decode(path.read_bytes(), type=State)
        except msgspec.DecodeError as error:
            raise SettingsError(f"{path} is damaged: {error}. {advice}") from None
    if (folder / "postgres").exists():
        raise SettingsError(f"{path}, which holds the databases' passwords, is missing. {advice}")
    return State(secrets.token_hex(32))


def write_json(path: Path, value: object) -> None:
    write_private(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")
