"""What the two promises cover: each released migration, and the names that the released manual shows.

`interface.txt` has a line for each. Run this module when a release is made, to write that file afresh.
"""

import hashlib
import re
from importlib import import_module
from pathlib import Path

import typer
from msgspec import inspect

import hotpath
from gateway.cli.main import COMMANDS
from gateway.core.settings import Settings
from gateway.storage import stores
from loadtests.harness.stack import ROOT

RECORD = Path(__file__).with_name("interface.txt")


def recorded():
    return set(RECORD.read_text().splitlines())


def current():
    return {
        *_migrations(),
        *(line for module in COMMANDS for line in _commands(typer.main.get_group(import_module(module).app))),
        *_settings(inspect.type_info(Settings)),
        *(f"hotpath {name}" for name in hotpath.__all__),
    }


def covered(lines, manual):
    """`--config` is left out, since every command gets it from one place."""
    shown = set(re.findall(r"[\w-]+", " ".join(re.findall(r"```.*?```|`[^`]+`", manual, re.DOTALL)))) - {"--config"}
    return {line for line in lines if line.startswith("migration") or shown.issuperset(re.split("[ .]", line)[1:])}


def broken_promises(released, present, changelog):
    """A name may go if the changelog's section "Removed" has it, with its upgrade step. A migration never may."""
    removed = "".join(re.findall(r"^### Removed\n(.*?)(?=^#|\Z)", changelog, re.DOTALL | re.MULTILINE))
    gone = (line.split(" ", 1) for line in released - present)
    return {f"{kind} {name}" for kind, name in gone if kind == "migration" or f"`{name}`" not in removed}


def _migrations():
    settings = Settings("sandbox")
    others = (stores.control_schema, stores.vault_schema, stores.books_schema, stores.collections_schema)
    for schema in (stores.shard_schema(settings, 0), *(each(settings) for each in others)):
        for name, sql in schema.migrations().items():
            yield f"migration {schema.store.split()[0]} {name} {hashlib.sha256(sql.encode()).hexdigest()[:16]}"


def _commands(command, words=()):
    for name, each in getattr(command, "commands", {}).items():
        yield f"command {' '.join([*words, name])}"
        for flag in (flag for param in each.params for flag in (*param.opts, *param.secondary_opts)):
            if flag.startswith("-"):
                yield f"command {' '.join([*words, name])} {flag}"
        yield from _commands(each, (*words, name))


def _settings(shape, path=()):
    for field in getattr(shape, "fields", ()):
        yield f"setting {'.'.join([*path, field.encode_name])}"
        yield from _settings(field.type, (*path, field.encode_name))
    held = (getattr(shape, name) for name in ("type", "item_type", "value_type") if hasattr(shape, name))
    for inner in (*getattr(shape, "types", ()), *held):
        yield from _settings(inner, path)


if __name__ == "__main__":
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    lines = covered(current(), "".join(page.read_text() for page in pages))
    RECORD.write_text("".join(f"{line}\n" for line in sorted(lines)))
