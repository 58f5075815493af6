"""What users may have come to rely on, a line for each thing. Run as a module, it adds what is new to the record."""

import hashlib
from importlib import import_module
from pathlib import Path

import typer
from msgspec import inspect

import hotpath
from gateway.cli.main import COMMANDS
from gateway.core.settings import Settings
from gateway.storage import stores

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
    RECORD.write_text("".join(f"{line}\n" for line in sorted(recorded() | current())))
