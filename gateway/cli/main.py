"""The table of commands, and the program's entry point."""

import gc
import sys
from importlib import import_module
from importlib.metadata import version
from itertools import pairwise
from typing import Annotated

import typer

from gateway.cli.shell import Config, group, remember_config
from gateway.core.logs import log_to_stderr

# Each module has an `app`, made by shell.group(), that holds the first words listed beside it.
COMMANDS = {
    "gateway.cli.dev": ("dev",),
    "gateway.cli.demo": ("demo",),
    "gateway.cli.setup": ("init", "migrate", "keys", "config"),
    "gateway.cli.serve": ("serve",),
    "gateway.cli.inspection": ("audit", "explain"),
    "gateway.cli.log": ("log",),
    "gateway.cli.merchants": ("merchants",),
    "gateway.cli.cards": ("cards",),
    "gateway.cli.providers": ("providers",),
    "gateway.cli.routing": ("routing",),
    "gateway.cli.callbacks": ("callbacks",),
    "gateway.cli.books.settlement": ("settlement",),
    "gateway.cli.books.bank": ("bank",),
    "gateway.cli.books.breaks": ("breaks",),
    "gateway.cli.books.corrections": ("corrections",),
    "gateway.cli.books.ledger": ("books",),
    "gateway.cli.books.payouts": ("payouts",),
    "gateway.cli.books.settlement_account": ("settlement-account",),
    "gateway.cli.books.sanctions": ("sanctions",),
    "gateway.cli.collections.accounts": ("collections",),
    "gateway.cli.operators": ("operators",),
    "gateway.cli.proposals": ("proposals",),
    "gateway.cli.restores": ("restores",),
    "gateway.cli.sandbox": ("sandbox",),
}


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tillgate {version('tillgate')}")
        raise typer.Exit


_Version = Annotated[bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")]


def _root(config: Config = None, version: _Version = False) -> None:
    remember_config(config)


def main() -> None:
    log_to_stderr()
    gc.disable()  # importing makes no garbage, and looking for some is a fifth of its time
    app = group()
    app.callback(help="Tillgate, a self-hosted payment gateway. Start with `tillgate dev`.")(_root)
    # Importing only the module that is asked for keeps every command's start short.
    first = next((word for before, word in pairwise(sys.argv) if word[:1] != "-" and before != "--config"), None)
    asked = [module for module, words in COMMANDS.items() if first in words]
    for module in () if sys.argv[1:] == ["--version"] else asked or COMMANDS:
        app.add_typer(import_module(module).app)
    gc.freeze()
    gc.enable()
    app(prog_name="tillgate")
