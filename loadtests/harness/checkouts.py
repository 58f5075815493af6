"""Runs another checkout of Tillgate, such as an earlier release, with this interpreter."""

import json
import os
import subprocess
import sys

from loadtests.harness import merchants
from loadtests.harness.stack import TILLGATE, WAIT_TIMEOUT_S, Stack


def tillgate_of(checkout, *args, check=True, input=None, env=None, timeout_s=WAIT_TIMEOUT_S):
    """Runs one of its commands to its end. `python -m` takes the packages from the folder that it is run in."""
    done = subprocess.run(
        [*TILLGATE, *map(str, args)],
        cwd=checkout,
        env=os.environ | (env or {}),
        input=input or "",
        capture_output=True,
        text=True,
        timeout=timeout_s,
    )
    assert not check or done.returncode == 0, f"{args} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done


class StackOf(Stack):
    """A stack whose roles and commands are all those of `checkout`, in which hotpath must have been built."""

    def __init__(self, checkout, **options):
        super().__init__(cwd=checkout, **options)

    def new_merchants(self, count):
        """With its own code, since ours refuses a store that lacks our migrations."""
        script = [sys.executable, "-P", merchants.__file__, self.config, str(count)]
        return json.loads(subprocess.check_output(script, env=os.environ | {"PYTHONPATH": str(self._cwd)}))

    def cli(self, *args, **options):
        return tillgate_of(self._cwd, "--config", self.config, *args, env=self.env, **options)
