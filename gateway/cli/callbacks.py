"""`tillgate callbacks`: the providers' stored callbacks."""

import re
from collections import Counter
from typing import Annotated

import typer
from rich.table import Table

from gateway.cli import identity, times
from gateway.cli.audited_reads import SUPPORT, audited_read
from gateway.cli.identity import As, audited_change
from gateway.cli.shell import UNUSABLE, AsJson, fail, group, report
from gateway.cli.times import Since
from gateway.core.clock import iso
from gateway.core.logs import start_logging
from gateway.core.settings import Settings
from gateway.operators.operator import OperatorRole
from gateway.payments.bootstrap import command_engine
from gateway.payments.resolution.callbacks import Callbacks

app = group()
callbacks = group("See and reprocess the callbacks that providers have sent.", under=app, name="callbacks")

Hash = Annotated[str, typer.Argument(metavar="[HASH]", help="One body's SHA-256, or the start of it.")]
Everything = Annotated[bool, typer.Option("--all", help="Those that were applied, too.")]

_UNAPPLIED = ["received", "unmatched", "unreadable"]


async def _selection(
    settings: Settings, body_hash: str, everything: bool, since: str | None
) -> tuple[list[str], int, str]:
    if not re.fullmatch("[0-9a-f]{0,64}", body_hash.lower()):
        fail("HASH is up to 64 hexadecimal digits.", UNUSABLE)
    since_ms = await times.since_ms(settings, since)
    return [*_UNAPPLIED, "applied"] if everything or body_hash else _UNAPPLIED, since_ms, body_hash.lower()


@audited_read(callbacks, "list", SUPPORT)
async def list_callbacks(
    settings: Settings,
    body_hash: Hash = "",
    everything: Everything = False,
    since: Since = None,
    as_json: AsJson = False,
) -> None:
    """List those that are not applied: for an unknown payment, unreadable, or waiting for a shard."""
    selection = await _selection(settings, body_hash, everything, since)
    async with command_engine(settings) as engine:
        found = [each async for each in Callbacks(engine).stored(*selection)]
    rows = [
        {"hash": each.hash, "provider": each.provider, "received": iso(each.received_ms), "state": each.state}
        | {"body": each.body.decode(errors="replace")}
        for each in found
    ]
    table = Table("hash", "provider", "received", "state", box=None)
    for row in rows:
        table.add_row(row["hash"][:16], row["provider"], row["received"], row["state"])
    report({"callbacks": rows}, as_json, table if rows else "None.")


@audited_change(callbacks, "reprocess")
async def reprocess(
    settings: Settings,
    body_hash: Hash = "",
    everything: Everything = False,
    since: Since = None,
    actor: As = None,
    as_json: AsJson = False,
) -> None:
    """Read stored bodies again, as after mending an adapter. An event that was applied is not applied twice."""
    start_logging("callbacks")
    counts: Counter[str] = Counter(dict.fromkeys(("applied", "unmatched", "unreadable"), 0))
    async with command_engine(settings) as engine:
        stored = Callbacks(engine)
        selection = await _selection(settings, body_hash, everything, since)
        detail = {"all": everything, "since": since}
        await identity.record_action(
            settings, actor, OperatorRole.SUPPORT, "callbacks.reprocess", body_hash.lower() or "*", detail
        )
        async for callback in stored.stored(*selection):
            counts[await stored.process(callback)] += 1
    if body_hash and not counts.total():
        fail(f"No stored callback has a hash that starts with {body_hash}.")
    report(dict(counts), as_json, ", ".join(f"{count} {state}" for state, count in counts.items()))
