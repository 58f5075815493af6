"""What holds for every command."""

from importlib import import_module

from gateway.cli.acting import RECORDED
from gateway.cli.main import COMMANDS

# None of these reads or changes a live store's business data.
UNRECORDED = {
    *("dev", "demo", "sandbox advance", "sandbox settle", "sandbox statement", "collections conformance"),
    *("serve", "init", "migrate", "keys init", "config check", "operators whoami", "books rules check"),
}


def commands(app, words=()):
    for each in app.registered_commands:
        yield " ".join([*words, each.name]), each.callback
    for each in app.registered_groups:
        yield from commands(each.typer_instance, (*words, each.name) if isinstance(each.name, str) else words)


TREE = {words: function for module in COMMANDS for words, function in commands(import_module(module).app)}


def test_every_command_that_touches_business_data_leaves_an_entry_in_the_audit_trail():
    unrecorded = {words for words, each in TREE.items() if (each.__module__, each.__name__) not in RECORDED}
    assert unrecorded == UNRECORDED, "register it with `viewing.showing` or `acting.recorded`"
