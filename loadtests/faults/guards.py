"""Guards that a run can be made to do without, to show that it would notice. Each goes from a temporary copy."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from loadtests.harness.stack import ROOT, Stack

PACKAGES = ("hotpath", "adapters", "cde_proxy", "gateway")


class Edit(Struct, frozen=True):
    file: str
    old: str
    new: str


# An edit to the code, or a statement for each shard.
GUARDS: dict[str, Edit | str] = {
    # Redis is then the only guard of an idempotency key.
    "unique-key": "ALTER TABLE idempotency_keys DROP CONSTRAINT idempotency_keys_pkey",
    # A call that was lost with the CDE is taken as never sent.
    "doubt": Edit("gateway/payments/cde.py", "except Uncertain:", "except ():"),
    # A commit is acknowledged before it is on disk.
    "durability": Edit("gateway/dev/servers.py", '"synchronous_commit": "on"', '"synchronous_commit": "off"'),
    # A callback's approval counts whatever its amount.
    "callback-amount": Edit("gateway/payments/rules/outcomes.py", "if differs and not", "if False and not"),
    # A webhook is tried once.
    "redelivery": Edit("gateway/webhooks/retries.py", "if now_ms >= last_ms:", "if True:"),
}


@contextlib.contextmanager
def stack_without(guard: str | None, shards: int, workers: int) -> Iterator[Stack]:
    removal = GUARDS[guard] if guard else None
    with contextlib.ExitStack() as held:
        code = ROOT
        if isinstance(removal, Edit):
            code = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="tillgate-unguarded-")))
            for package in PACKAGES:
                shutil.copytree(ROOT / package, code / package)
            (code / removal.file).write_text(edited(removal))
        stack = held.enter_context(Stack(shards=shards, workers=workers, cwd=code))
        if isinstance(removal, str):
            for shard in range(shards):
                stack.sql(shard, removal, owner=True)
        yield stack


def edited(edit: Edit) -> str:
    text = (ROOT / edit.file).read_text()
    if text.count(edit.old) != 1:
        raise RuntimeError(f"{edit.file} no longer has `{edit.old}` just once. Bring the guard's edit up to date.")
    return text.replace(edit.old, edit.new)
