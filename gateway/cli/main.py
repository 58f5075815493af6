"""The table of commands, and the program's entry point."""

import gc
import sys
from importlib import import_module

from gateway.cli.shell import group
from gateway.core.logs import log_to_stderr

# Each module has an `app`, made by shell.group(), that holds the first words listed beside it.
COMMANDS = {
    "gateway.cli.dev": ("dev",),
    "gateway.cli.demo": ("demo",),
    "gateway.cli.merchants": ("merchants",),
    "gateway.cli.bank": ("bank",),
    "gateway.cli.books": ("books",),
    "gateway.cli.breaks": ("breaks",),
    "gateway.cli.corrections": ("corrections",),
    "gateway.cli.callbacks": ("callbacks",),
    "gateway.cli.collections": ("collections",),
    "gateway.cli.inspect": ("audit", "explain"),
    "gateway.cli.operators": ("operators",),
    "gateway.cli.payouts": ("payouts",),
    "gateway.cli.payees": ("settlement-account", "sanctions"),
    "gateway.cli.proposals": ("proposals",),
    "gateway.cli.routing": ("routing",),
    "gateway.cli.sandbox": ("sandbox",),
    "gateway.cli.serve": ("serve",),
    "gateway.cli.settlement": ("settlement",),
    "gateway.cli.setup": ("init", "migrate", "keys", "config", "providers"),
}


def main() -> None:
    log_to_stderr()
    gc.disable()  # importing makes no garbage, and looking for some is a fifth of its time
    app = group("Tillgate, a self-hosted payment gateway. Start with `tillgate dev`.")
    # Importing only the module that is asked for keeps every command's start short.
    asked = [module for module, words in COMMANDS.items() if set(words) & set(sys.argv[1:])]
    for module in asked or COMMANDS:
        app.add_typer(import_module(module).app)
    gc.freeze()
    gc.enable()
    app(prog_name="tillgate")
