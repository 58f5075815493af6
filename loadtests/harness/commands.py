"""Runs `tillgate` commands in real processes, forked from one that has already imported the libraries."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["gateway.cli.setup", "gateway.cli.inspection", "redis.asyncio", __name__])


def run_command(args, env, cwd, input, timeout_s):
    with tempfile.TemporaryDirectory(prefix="tillgate-") as folder:
        streams = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
        streams[0].write_text(input)
        process = _FORKS.Process(target=_main, args=(args, env, cwd, streams))
        process.start()
        try:
            process.join(timeout_s)
            if process.exitcode is None:
                raise subprocess.TimeoutExpired(args, timeout_s)
        finally:
            process.kill()
        return subprocess.CompletedProcess(args, process.exitcode, streams[1].read_text(), streams[2].read_text())


def _main(args, env, cwd, streams):
    from gateway.cli.main import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), number)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.argv = ["tillgate", *args]
    main()
