"""The options that the load tests share, and how they end."""

import shutil
import sys
import tempfile
from typing import Annotated, NoReturn

import msgspec
import typer

from gateway.cli.dev import MAX_SHARDS, MAX_WORKERS
from loadtests.harness.stack import Stack
from loadtests.workload import MAX_SECONDS

Seconds = Annotated[float, typer.Option(min=0.5, max=MAX_SECONDS, help="The length of a measured run.")]
Workers = Annotated[int | None, typer.Option(min=1, max=MAX_WORKERS, help="Processes for the api, if not dev's own.")]
Shards = Annotated[int | None, typer.Option(min=1, max=MAX_SHARDS, help="Payment shards, if not dev's own.")]
Merchants = Annotated[int, typer.Option(min=2, max=10_000)]
Cards = Annotated[int, typer.Option(min=1, max=1_000_000, help="Vaulted cards, shared evenly among the merchants.")]
Attempts = Annotated[int, typer.Option(min=1, max=10_000_000, help="The least to make. Faults may need more.")]
Rate = Annotated[float, typer.Option(min=1, max=100_000, help="Orders a second.")]
PeakRate = Annotated[float, typer.Option("--peak", min=1, max=100_000, help="As loadtests.peak found it.")]
Seed = Annotated[int, typer.Option(min=0, help="Of the orders, and of the faults' sequence.")]
JsonFile = Annotated[
    typer.FileBinaryWrite | None, typer.Option("--json", lazy=False, help="Also write the figures to this file.")
]


def keep_logs(stack: Stack) -> None:
    """For a run that has failed, whose stack is about to be removed."""
    kept = shutil.copytree(stack.dir / "logs", tempfile.mkdtemp(prefix="tillgate-failed-"), dirs_exist_ok=True)
    shutil.move(stack.dir / "evidence.sqlite", kept)
    print(f"The logs and the evidence are kept in {kept}.", file=sys.stderr)


def finish(figures: msgspec.Struct, text: str, json_file: typer.FileBinaryWrite | None, *, passed: bool) -> NoReturn:
    print(text)
    if json_file is not None:
        json_file.write(msgspec.json.encode(figures))
    sys.exit(0 if passed else 1)
