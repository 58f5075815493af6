"""Fuzzes the parsers, with hotpath built under AddressSanitizer and UndefinedBehaviorSanitizer.

See docs/contributors/fuzzing.md.
"""

import argparse
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from fnmatch import fnmatch
from importlib.util import find_spec
from pathlib import Path

from tests.fuzz.target import ROOT
from tests.fuzz.targets.every import TARGETS

GROWTH_SHARE = 0.25  # of the time. The rest goes to mutation

_SANITIZE = "-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer"


def build_sanitized(folder):
    """Builds a copy of hotpath in the folder, and returns the environment in which Python can load it."""
    copy = shutil.copytree(ROOT / "hotpath", folder / "hotpath", ignore=shutil.ignore_patterns("*.so", "*.c"))
    subprocess.run([sys.executable, "-m", "cython", *copy.glob("*.pyx")], check=True)
    for source in copy.glob("*.c"):
        flags = [*_SANITIZE.split(), "-shared", "-fPIC", "-nodefaultlibs", "-I", sysconfig.get_path("include")]
        subprocess.run(["gcc", *flags, source, "-o", source.with_suffix(".so")], check=True)
    # gcc's own runtime would hide the coverage from atheris. This one finds our mutator only if it is loaded as early.
    atheris = Path(find_spec("atheris").origin).parent
    runtimes = atheris.parent / "asan_with_fuzzer.so", *atheris.glob("custom_mutator.*.so")
    return {
        "LD_PRELOAD": " ".join(map(str, runtimes)),
        "PYTHONMALLOC": "malloc",  # Python's own allocator would hide an overflow inside its pools
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=2",  # Python does not free everything at exit
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }


def campaign(phase, seconds, seed, findings, names, folder=ROOT, environment=None):
    """Python finds the hotpath in `folder` first."""
    command = [sys.executable, "-m", "tests.fuzz.campaign", phase, str(seconds / len(names)), str(seed), findings]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONHASHSEED": "0"} | (environment or {})
    return subprocess.run([*command, *names], cwd=folder, env=environment, check=False).returncode


def main():
    parser = argparse.ArgumentParser("./run fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", default=["*"], help=f"names or patterns, of: {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=float, default=300, help="of CPU, shared among the targets (default 300)")
    parser.add_argument("--seed", type=int, default=1, help="from 1 (default 1)")
    parser.add_argument("--plain", action="store_true", help="use hotpath as it is built, with no sanitizer")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run one saved input, and show its traceback")
    given = parser.parse_args()
    if given.replay:
        accepted = TARGETS[given.replay.name.partition(".")[0]].holds(given.replay.read_bytes())
        print("It is accepted." if accepted else "It is refused.")
        return 0
    names = [name for name in TARGETS if any(fnmatch(name, pattern) for pattern in given.targets)]
    if not names or given.seed < 1:
        parser.error("give targets that --help lists, and a seed from 1")
    if find_spec("atheris") is None:
        parser.error("atheris is not installed. Run this as ./run fuzz")
    findings = tempfile.mkdtemp(prefix="tillgate-fuzz-")
    with tempfile.TemporaryDirectory() as folder:
        sanitized = () if given.plain else (folder, build_sanitized(Path(folder)))
        failed = campaign("mutation", given.seconds * (1 - GROWTH_SHARE), given.seed, findings, names, *sanitized)
    failed |= campaign("growth", given.seconds * GROWTH_SHARE, given.seed, findings, names)
    if not failed:
        shutil.rmtree(findings)
    print(f"There are faults. Their inputs are in {findings}." if failed else "No fault was found.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
