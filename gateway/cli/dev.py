"""`tillgate dev`: the whole stack on loopback, in the foreground."""

import asyncio
import contextlib
import functools
import os
import sys
from pathlib import Path
from typing import Annotated, TextIO

import typer
from msgspec import structs

from adapters.registry import connected_providers
from adapters.sandbox import PROVIDERS
from gateway.cli.config_check import redis_problems
from gateway.cli.roles import listeners, needed_roles, worker_programs
from gateway.cli.setup import create_role_keys
from gateway.cli.shell import DEFAULT_CONFIG, UNUSABLE, command, config_option, fail, group
from gateway.cli.welcome import describe_stack, welcome
from gateway.core.errors import Unavailable
from gateway.core.listeners import require_free
from gateway.core.settings import Settings, required
from gateway.core.supervisor import Child, Interrupted, Supervisor, describe_exit
from gateway.dev import operators
from gateway.dev.folder import (
    SETTINGS_FILE,
    STACK_FILE,
    STATE_FILE,
    State,
    occupy,
    read_state,
    write_json,
)
from gateway.dev.plan import Plan, make_plan, read_own_settings, write_settings
from gateway.dev.ports import BLOCK_PORTS, DEFAULT_PORT, HOST, free_block
from gateway.dev.programs import server_programs
from gateway.dev.readiness import Readiness
from gateway.dev.sanctions import import_made_up_list
from gateway.dev.servers import start_postgres, start_redis
from gateway.dev.writeback import Writeback
from gateway.merchants.merchant import Terms
from gateway.merchants.onboarding import NewMerchant, create_merchant
from gateway.operators import audit_trail
from gateway.storage.provision import initialise
from gateway.storage.restores.detection import detect_restores
from gateway.storage.restores.losses import StoreClosed
from gateway.storage.stores import configured_stores, control_database

MAX_WORKERS = 16  # each keeps a pool to every store, and a cluster takes 300 connections
MAX_SHARDS = 16  # each is a PostgreSQL cluster of its own on this one machine
MAX_FIRST_PORT = 65_536 - BLOCK_PORTS

app = group()


@command(app, "dev")
def dev(
    folder: Annotated[
        Path | None, typer.Option("--dir", metavar="DIR", help="Where data, keys and logs stay. [default: .tillgate]")
    ] = None,
    port: Annotated[
        int, typer.Option(min=0, max=MAX_FIRST_PORT, metavar="N", help="The api's port; others follow. 0 picks.")
    ] = DEFAULT_PORT,
    workers: Annotated[
        int | None, typer.Option(min=1, max=MAX_WORKERS, metavar="N", help="Processes for the api. At first, 2.")
    ] = None,
    shards: Annotated[
        int | None, typer.Option(min=1, max=MAX_SHARDS, metavar="N", help="Payment shards. At first, 1.")
    ] = None,
) -> None:
    """Run the whole stack in sandbox mode, until SIGINT or SIGTERM."""
    folder = _choose_folder(folder)
    with occupy(folder) as lock, contextlib.nullcontext(port) if port else free_block() as first_port:
        own, state = read_own_settings(folder), read_state(folder)
        if shards is not None and shards < state.shards:
            fail(f"{folder} has {state.shards} shards, and merchants cannot leave one. Leave out --shards.")
        state = structs.replace(state, shards=shards or state.shards)
        plan = make_plan(folder, state, own, first_port, workers)
        connected_providers(plan.settings)
        _require_ports(plan)
        programs = server_programs(plan.settings.dev.programs) if plan.clusters or plan.caches else None
        write_json(folder / STATE_FILE, state)
        write_settings(folder, plan, own)
        with contextlib.suppress(Interrupted), Supervisor(lock) as supervisor:
            supervisor.stop_on_signals()
            if programs is not None:
                for cache in plan.caches:
                    start_redis(supervisor, programs, cache)
                start_postgres(supervisor, programs, plan.clusters)
            merchant = asyncio.run(_set_up(folder, plan, state))
            links = asyncio.run(_enrolment_links(folder, plan.settings))
            closed = asyncio.run(detect_restores(plan.settings, without=())).closed
            _start_roles(supervisor, folder, plan.settings, Readiness(just_started=bool(closed)))
            for store in sorted(closed):
                _say(f"{StoreClosed(store)}.", sys.stderr)
            _keep_running(supervisor, folder, plan, merchant, links)


def _choose_folder(folder: Path | None) -> Path:
    config = config_option.get()
    chosen = (folder or (config or DEFAULT_CONFIG).parent).expanduser().resolve()
    if config is not None and config.resolve() != chosen / SETTINGS_FILE:
        fail(f"dev keeps its settings in DIR/{SETTINGS_FILE}. Give --dir in place of --config.", UNUSABLE)
    return chosen


def _require_ports(plan: Plan) -> None:
    addresses = [address for role in needed_roles(plan.settings) for address in listeners(plan.settings, role).values()]
    for address in addresses + [f"{HOST}:{server.port}" for server in (*plan.clusters, *plan.caches)]:
        require_free(address, "Stop what is there, or give another --port (0 picks free ones).")


async def _set_up(folder: Path, plan: Plan, state: State) -> NewMerchant:
    from cde_proxy.credentials import set_credentials

    settings = plan.settings
    if problems := await redis_problems(settings):
        raise Unavailable(" ".join(problems))
    await initialise(configured_stores(settings), plan.admin_urls)
    create_role_keys(settings)
    for name in PROVIDERS:
        await set_credentials(settings, name, {"secret": required(settings.sandbox, "sandbox").secret})
    await import_made_up_list(settings)
    async with control_database(settings) as control:
        await operators.found_operators(control, settings, folder)
        # The databases may be newer than the folder: deleted, or on another server that [dev] now names.
        if state.merchant and await control.value("SELECT true FROM merchants WHERE id = $1", state.merchant.id):
            return state.merchant
        witness = functools.partial(audit_trail.record, None)
        merchant = await create_merchant(control, settings, "Sandbox merchant", witness, Terms(collections=True))
    write_json(folder / STATE_FILE, structs.replace(state, merchant=merchant))
    return merchant


async def _enrolment_links(folder: Path, settings: Settings) -> dict[str, str]:
    async with control_database(settings) as control:
        return await operators.enrolment_links(control, settings, folder)


def _start_roles(supervisor: Supervisor, folder: Path, settings: Settings, readiness: Readiness) -> None:
    pids = {}
    for role in needed_roles(settings):
        metrics, log = folder / "run/metrics" / role, folder / f"logs/{role}.log"
        programs = worker_programs(role, settings, folder / SETTINGS_FILE, metrics, log)
        pids[role] = [supervisor.start(program).process.pid for program in programs]
    for role in needed_roles(settings):
        ops = listeners(settings, role)["ops_listen"]
        what = f"The {role} role (see http://{ops}/readyz and {folder}/logs/{role}.log)"
        supervisor.wait_until(functools.partial(readiness.all_well, ops, pids[role]), what)


def _keep_running(
    supervisor: Supervisor, folder: Path, plan: Plan, merchant: NewMerchant, links: dict[str, str]
) -> None:
    def publish(_restarted: Child | None = None) -> None:
        write_json(folder / STACK_FILE, describe_stack(folder, plan, merchant, supervisor.children))

    def died(child: Child) -> None:
        _say(f"{describe_exit(child)} and is being restarted. Its log is {child.program.log}.", sys.stderr)

    try:
        _say(welcome(folder, describe_stack(folder, plan, merchant, supervisor.children), merchant, links), sys.stdout)
        publish()
        supervisor.supervise(died, publish, Writeback([cluster.directory for cluster in plan.clusters]).keep_up)
        _say("Finishing the calls in flight, then stopping.", sys.stderr)
    finally:
        (folder / STACK_FILE).unlink(missing_ok=True)


def _say(text: str, stream: TextIO) -> None:
    with contextlib.suppress(OSError):  # a closed terminal or pipe is no reason to end the stack
        os.write(stream.fileno(), os.fsencode(f"{text}\n"))
