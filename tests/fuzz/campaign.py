"""Runs each target in a fork of its own for its share of CPU time, and keeps one input for each kind of fault.

`python -m tests.fuzz` starts this twice: for `mutation`, which atheris guides, and for `growth`, which is timed and so
has neither atheris nor a sanitizer in its way.
"""

import contextlib
import gc
import os
import random
import resource
import sys
import time
import traceback
from pathlib import Path

HANG_S = 20  # of CPU beyond a target's share, at which it is killed


class Trial:
    """One target's run. `current` holds the input in hand, for when the process dies on it."""

    def __init__(self, name, phase, seconds, folder):
        self.label = f"{name}.{phase}"
        self.folder = folder
        self.current = folder / f"{self.label}.crash"
        self.seconds = seconds
        self.inputs = self.accepted = 0
        self.faults = set()

    def found(self, kind, data, detail):
        if kind not in self.faults:
            self.faults.add(kind)
            (path := self.folder / f"{self.label}.{len(self.faults)}").write_bytes(data)
            print(f"FAULT {path}\n  {kind}: {detail:.500}", flush=True)

    def raised(self, error, data):
        place = traceback.extract_tb(error.__traceback__)[-1]
        self.found(f"{type(error).__name__} at {place.filename}:{place.lineno}", data, ascii(str(error)))

    def end_if_due(self):
        if time.process_time() >= self.seconds:
            accepted = f", {self.accepted / self.inputs:.0%} accepted" if self.accepted else ""
            print(f"{self.label}: {self.inputs} inputs{accepted}, {len(self.faults)} faults", flush=True)
            self.current.unlink(missing_ok=True)
            os._exit(bool(self.faults))
        self.inputs += 1


def mutate(trial, target, seed):
    import atheris

    from tests.fuzz.mutation import MAX_INPUT_BYTES, mutated

    current = os.open(trial.current, os.O_WRONLY | os.O_CREAT)

    changes = 0

    def change(data, max_bytes, seed):
        nonlocal changes
        changes += 1
        rng = random.Random(seed)
        if rng.random() < 0.15:  # libFuzzer's own changes know which values the code has compared
            return atheris.Mutate(data, max_bytes)
        return mutated(rng.choice(target.samples) if rng.random() < 0.6 else data, target, rng)[:max_bytes]

    def attempt(data):
        if trial.inputs == 100 and not changes:
            trial.found("libFuzzer is not using our mutator", data, "no sample is being tried")
        trial.end_if_due()
        os.ftruncate(current, os.pwrite(current, data, 0))
        try:
            trial.accepted += target.holds(data)
        except Exception as error:  # noqa: BLE001 - each is a finding
            trial.raised(error, data)

    flags = [f"-seed={seed}", f"-max_len={MAX_INPUT_BYTES}", "-verbosity=0", f"-artifact_prefix={trial.current}-"]
    atheris.Setup(["fuzz", *flags], attempt, custom_mutator=change)
    atheris.Fuzz()


def stretch(trial, target, seed):
    from msgspec.structs import replace

    from tests.fuzz.growth import too_slow

    def read(data):
        trial.current.write_bytes(data)
        return target.read(data)

    watched, rng = replace(target, read=read), random.Random(seed)
    while True:
        trial.end_if_due()
        try:
            if data := too_slow(watched, rng):
                trial.found("time grows faster than the input", data, f"{len(data)} bytes")
        except Exception as error:  # noqa: BLE001 - each is a finding
            trial.raised(error, trial.current.read_bytes())


def main(phase, seconds, seed, folder, *names):
    os.environ.pop("LD_PRELOAD", None)  # or the program that gives a report its line numbers could not start
    guided = contextlib.nullcontext()
    if phase == "mutation":
        import atheris

        guided = atheris.instrument_imports(include=["adapters", "cde_proxy", "gateway", "tests.fuzz.targets"])
    with guided:
        from tests.fuzz.targets.every import TARGETS
    import hotpath

    print(f"{phase}, with {hotpath.__path__[0]}", flush=True)
    gc.freeze()
    failed = False
    for name in names:
        trial = Trial(name, phase, float(seconds), Path(folder))
        if (child := os.fork()) == 0:
            resource.setrlimit(resource.RLIMIT_CPU, (limit_s := int(trial.seconds) + HANG_S, limit_s))
            os.dup2(os.open(trial.folder / f"{trial.label}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
            (mutate if phase == "mutation" else stretch)(trial, TARGETS[name], int(seed))
        status, log = os.waitpid(child, 0)[1], trial.folder / f"{trial.label}.log"
        if status and (trial.current.exists() or os.waitstatus_to_exitcode(status) != 1):
            print(f"FAULT {trial.current}\n  The process crashed or hung. See {log}", flush=True)
        elif not status:
            log.unlink()
        failed |= bool(status)
    return failed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
