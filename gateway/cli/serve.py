"""`tillgate serve`: one role, in this process or in several workers."""

import os
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.live_checks import live_mode_problems
from gateway.cli.roles import ROLES, listeners, worker_programs
from gateway.cli.shell import UNUSABLE, command, config_path, fail, group
from gateway.core.errors import Refusal
from gateway.core.listeners import require_free
from gateway.core.logs import log, start_logging
from gateway.core.runner import run_role
from gateway.core.settings import Settings, SettingsError
from gateway.core.settings_file import load_settings
from gateway.core.supervisor import Child, Supervisor, describe_exit
from gateway.storage.database import name_connections

app = group()


@command(app, "serve")
def serve(
    role: Annotated[str, typer.Argument(metavar="ROLE", help=f"One of {', '.join(ROLES)}.")],
    worker: Annotated[bool, typer.Option("--worker", hidden=True)] = False,
) -> None:
    """Run one role until SIGINT or SIGTERM."""
    if role not in ROLES:
        fail(f"There is no role called {role}. Use one of {', '.join(ROLES)}.", UNUSABLE)
    settings = load_settings(config_path())
    if problems := live_mode_problems(settings):
        raise SettingsError(" ".join(problems))
    addresses = listeners(settings, role)
    workers = max(ROLES[role].workers(settings), 1)  # a role that these settings do not need says why
    if worker or workers == 1:
        service = import_module(ROLES[role].module).serve
        if ROLES[role].restores:
            from gateway.storage.restores.guard import guarded  # the CDE does without it

            service = guarded(service, publishes=ROLES[role].restores == "publishes")
        name_connections(role)
        raise typer.Exit(
            run_role(role, service, settings, addresses["ops_listen"], workers=workers, batched=ROLES[role].batched)
        )
    for name, address in addresses.items():
        try:
            require_free(address, f"Stop what is there, or change {name} in [{role}].")
        except Refusal as refusal:
            raise SettingsError(str(refusal)) from None
    _supervise_workers(role, settings)


def _supervise_workers(role: str, settings: Settings) -> None:
    def died(child: Child) -> None:
        # Restarting cannot mend the settings. A later worker's failure must not end those that are serving.
        if child.process.returncode == UNUSABLE and not child.restarts:
            raise typer.Exit(UNUSABLE)
        log.error("worker died", cause=describe_exit(child), restart_in_s=child.backoff_s)

    start_logging(role)
    with tempfile.TemporaryDirectory(prefix="tillgate-metrics-") as folder, Supervisor() as supervisor:
        supervisor.stop_on_signals()
        for program in worker_programs(role, settings, config_path(), Path(folder, role), None):
            supervisor.start(program)
        log.info("supervising", pid=os.getpid(), workers=len(supervisor.children))
        supervisor.supervise(died, lambda child: log.info("worker restarted", pid=child.process.pid))
