"""What holds for every command."""

import tomllib
from importlib import import_module

import typer

from gateway.cli.identity import AUDITED_COMMANDS
from gateway.cli.main import COMMANDS
from loadtests.harness.stack import ROOT, tillgate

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
    unrecorded = {words for words, each in TREE.items() if (each.__module__, each.__name__) not in AUDITED_COMMANDS}
    assert unrecorded == UNRECORDED, "register it with `audited_read` or `audited_change`"


def test_every_command_and_parameter_has_help_and_every_report_can_be_json():
    def unexplained(function):
        shapes = [each for each in function.__annotations__.values() if each is not typer.Context]
        infos = [getattr(each, "__metadata__", [None])[0] for each in shapes]
        return not (function.__doc__ and all(info and (info.help or info.hidden) for info in infos))

    assert [words for words, each in TREE.items() if unexplained(each)] == []
    without_json = {words for words, each in TREE.items() if "as_json" not in each.__annotations__}
    assert without_json == {"dev", "demo", "serve", "books statement", "books export"}


def test_the_version_is_the_projects():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert tillgate("--version").stdout == f"tillgate {version}\n"


def test_the_table_has_each_modules_first_words():
    for module, words in COMMANDS.items():
        assert {each.split()[0] for each, _ in commands(import_module(module).app)} == set(words)
