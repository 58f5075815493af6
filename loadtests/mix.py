"""Runs the locust scenario, headless, against a stack of its own, and checks it against the journal."""

import math
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Annotated

import msgspec
import orjson
import typer
import uvloop
from msgspec import Struct

from loadtests import options
from loadtests.counts import mismatches, verdict
from loadtests.generator import ANSWER_TIMEOUT_S, SUCCEEDED
from loadtests.workload import CARDS, MERCHANTS, Workload, open_workload, own_stack


class Mix(Struct, frozen=True):
    told: dict[str, int]
    failures: int
    mismatches: list[str]


def run_mix(workload: Workload, users: int, seconds: float) -> Mix:
    """Locust has a process of its own, because importing it patches the standard library."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "sellers.json").write_bytes(msgspec.json.encode(workload.sellers))
        arguments = {
            "--locustfile": Path(__file__).with_name("locustfile.py"),
            "--host": workload.stack.api,
            "--users": users,
            "--spawn-rate": users,
            "--run-time": math.ceil(seconds),
            "--stop-timeout": ANSWER_TIMEOUT_S,  # so that every request that was sent is counted
            "--exit-code-on-error": 0,
            "--loglevel": "WARNING",
        }
        words = [f"{option}={value}" for option, value in arguments.items()]
        subprocess.run(
            [sys.executable, "-m", "locust", "--headless", "--only-summary", *words],
            env=os.environ | {"TILLGATE_MIX_FOLDER": name},
            stdin=subprocess.DEVNULL,
            timeout=seconds + 3 * ANSWER_TIMEOUT_S,
            check=True,
        )
        told = orjson.loads((folder / "told.json").read_text())
    failures = told.pop("failed", 0)
    earlier = Counter({"approved authorize": workload.outcomes[SUCCEEDED]})
    return Mix(told, failures, mismatches(workload.stack, earlier + Counter(told), failures))


def main(
    users: Annotated[int, typer.Option(min=1, max=5_000)] = 50,
    seconds: options.Seconds = 20,
    workers: options.Workers = None,
    shards: options.Shards = None,
    merchants: options.Merchants = MERCHANTS,
    cards: options.Cards = CARDS,
    json_file: options.JsonFile = None,
) -> None:
    """Pay, be declined, capture, refund, retrieve and list. Exits with 1 on a failure or if counts differ."""
    with own_stack(workers, shards) as stack:
        mix = run_mix(uvloop.run(open_workload(stack, merchants, cards)), users, seconds)
    lines = [f"{count:>8,} {name}" for name, count in sorted(mix.told.items())]
    text = "\n".join([*lines, f"{mix.failures:>8,} failures", verdict(mix.mismatches)])
    options.finish(mix, text, json_file, passed=bool(mix.told) and not mix.failures and not mix.mismatches)


if __name__ == "__main__":
    typer.run(main)
