"""The table of process roles, and the workers that a supervisor starts for one."""

import os
import shutil
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

import gateway
from gateway.core.settings import METRICS_DIRECTORY_VARIABLE, Keys, Settings, required
from gateway.core.supervisor import Program


class RoleEntry(Struct, frozen=True):
    """A role's settings are the section that has its name."""

    module: str  # has the Service `serve`, and KEY_LABELS if the role's section has `keys`
    stage: int  # callers drain before those whom they call
    workers: Callable[[Settings], int] = lambda _: 1
    batched: bool = False  # every payment passes through it
    restores: Literal["guards", "publishes", None] = "guards"  # one that publishes watermarks guards too


ROLES = {
    "api": RoleEntry(
        "gateway.api.service",
        0,
        lambda settings: required(settings.api, "api").workers,
        batched=True,
        restores="publishes",
    ),
    "resolver": RoleEntry("gateway.payments.resolution.service", 0),
    "scheduler": RoleEntry("gateway.scheduler.service", 0, restores="publishes"),
    "dispatcher": RoleEntry("gateway.webhooks.service", 0),
    "relay": RoleEntry("gateway.events.kafka.relay", 0, lambda settings: int(settings.kafka is not None)),
    "poster": RoleEntry("gateway.books.service", 0),
    "collections": RoleEntry("gateway.collections.service", 0, restores="publishes"),
    "console": RoleEntry("gateway.console.service", 0, restores=None),
    "cde": RoleEntry("cde_proxy.service", 1, batched=True, restores=None),
    "sandbox": RoleEntry("gateway.sandbox.service", 2, batched=True, restores=None),
}


def needed_roles(settings: Settings) -> list[str]:
    return [role for role, entry in ROLES.items() if entry.workers(settings)]


def listeners(settings: Settings, role: str) -> dict[str, str]:
    """Each address on which the role listens, by the name of its setting."""
    section = required(getattr(settings, role), role)
    return {name: getattr(section, name) for name in section.__struct_fields__ if name.endswith("listen")}


def role_keys(settings: Settings) -> list[tuple[str, Keys, Mapping[str, Any]]]:
    """Each role in the settings that has keys, with their place and their labels. The signer of approvals is one."""
    found = [
        (role, keys, import_module(entry.module).KEY_LABELS)
        for role, entry in ROLES.items()
        if (keys := getattr(getattr(settings, role), "keys", None))
    ]
    if settings.approvals and settings.approvals.keys:
        from gateway.operators.notary import key_labels

        found.append(("approvals", settings.approvals.keys, key_labels(settings.approvals)))
    return found


def worker_programs(role: str, settings: Settings, config: Path, metrics: Path, log: Path | None) -> list[Program]:
    """Empties `metrics`, the folder through which several workers add up their figures."""
    workers = ROLES[role].workers(settings)
    env = {name: value for name, value in os.environ.items() if name != METRICS_DIRECTORY_VARIABLE}
    if workers > 1:
        shutil.rmtree(metrics, ignore_errors=True)
        metrics.mkdir(0o700, parents=True)
        env[METRICS_DIRECTORY_VARIABLE] = str(metrics)
    # The working folder is searched for modules only if this very code is what it holds.
    flags = () if Path(gateway.__file__).parents[1] == Path.cwd() else ("-P",)
    argv = (sys.executable, *flags, "-m", "gateway.cli", "serve", role, "--worker", "--config", str(config))
    return [Program(role, argv, env, log, stage=ROLES[role].stage)] * workers
