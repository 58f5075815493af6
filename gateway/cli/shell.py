"""What every command shares: finding the settings, printing, async bodies and exit statuses."""

import asyncio
import functools
import inspect
import io
import os
import re
import sys
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, TypeVar

import msgspec
import typer
from rich.console import Console

from gateway.core.errors import Refusal, Unavailable, UsageError
from gateway.core.logs import scrub
from gateway.core.settings import SettingsError
from gateway.core.settings_file import load_settings

if TYPE_CHECKING:  # the CDE is started through this module, and all that it loads is in PCI scope
    from gateway.operators.masking import Masker

CONFIG_VARIABLE = "TILLGATE_CONFIG"
DEFAULT_CONFIG = Path(".tillgate/tillgate.toml")
REFUSED = 1  # exit status: a check failed, or the action was refused
UNUSABLE = 2  # exit status: bad usage, or input that cannot be read
MASKED_NOTICE = "Amounts and identifiers are masked. Give --case, or run `tillgate operators elevate`."
_UNWRAPPED_COLUMNS = 10_000  # an amount that was broken over two lines would not be recognised

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON alone on standard output.")]
Body = TypeVar("Body", bound=Callable[..., Any])

# Users' text is printed as it is: no markup, emoji codes or line breaks are read into it.
console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
config_option: ContextVar[Path | None] = ContextVar("config_option", default=None)
# Set while payment data is to be masked.
active_masker: ContextVar["Masker | None"] = ContextVar("active_masker", default=None)

_CONFIG_HELP = f"The settings file. Otherwise ${CONFIG_VARIABLE}, or {DEFAULT_CONFIG}."
Config = Annotated[Path | None, typer.Option("--config", metavar="FILE", help=_CONFIG_HELP)]


def remember_config(config: Config = None) -> None:
    if config is not None:
        config_option.set(config)


def config_path() -> Path:
    return config_option.get() or Path(os.environ.get(CONFIG_VARIABLE) or DEFAULT_CONFIG)


def _first_sentence(text: str) -> str:
    """For a list of commands, which would otherwise cut it short at the terminal's edge."""
    return re.split(r"(?<=\.)\s", text, maxsplit=1)[0]


def group(summary: str | None = None, *, under: typer.Typer | None = None, name: str | None = None) -> typer.Typer:
    """`group()` is a module's `app`. `group("Summary.", under=app, name="keys")` is a word with commands below it."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    if summary is not None:
        app.callback(help=summary, short_help=_first_sentence(summary))(remember_config)
    if under is not None:
        under.add_typer(app, name=name)
    return app


def command(app: typer.Typer, name: str) -> Callable[[Body], Body]:
    """Registers a function, async or not. If it has a parameter called `settings`, it is given the loaded file.

    One that touches business data takes `audited_reads.audited_read` or `identity.audited_change` instead.
    """

    def register(body: Body) -> Body:
        parameters = dict(inspect.signature(body).parameters)
        takes_settings = parameters.pop("settings", None) is not None
        option = inspect.Parameter("config", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Config)

        @functools.wraps(body, assigned=("__module__", "__name__", "__doc__"))
        def invoke(config: Path | None = None, **arguments: Any) -> None:
            remember_config(config)
            try:
                if takes_settings:
                    arguments["settings"] = load_settings(config_path())
                if inspect.iscoroutine(result := body(**arguments)):
                    asyncio.run(result)
            except (UsageError, SettingsError) as error:
                fail(str(error), UNUSABLE)
            except (Refusal, Unavailable) as error:
                # A database that is another store's, or behind, surfaces when a connection is first made.
                fail(str(error), UNUSABLE if isinstance(error.__cause__, SettingsError) else REFUSED)
            except OSError as error:
                if error.filename is None:
                    raise
                fail(f"Cannot use {error.filename}: {error.strerror}.", UNUSABLE)

        shown = [*parameters.values(), option]
        invoke.__dict__["__signature__"] = inspect.Signature(shown)
        invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
        app.command(name, short_help=_first_sentence(body.__doc__ or ""))(invoke)
        return body

    return register


def report(value: object, as_json: bool, text: object) -> None:
    """Prints `value` as JSON if that was asked for, or else `text`: a string or anything that rich can draw."""
    if active_masker.get():
        value = mask_data(value)
        drawn = io.StringIO()
        Console(file=drawn, width=_UNWRAPPED_COLUMNS, markup=False, emoji=False, color_system=None).print(text)
        text = f"{mask_text(drawn.getvalue()).rstrip()}\n{MASKED_NOTICE}"
    if as_json:
        sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
    else:
        console.print(text)


def mask_data(value: object) -> Any:
    masker = active_masker.get()
    # Not orjson, since a sum of amounts may pass 64 bits.
    return masker.mask_data(msgspec.json.decode(msgspec.json.encode(value))) if masker else value


def mask_text(text: str) -> str:
    """Call `mask_data` first, so that the masker knows which strings came from third parties."""
    masker = active_masker.get()
    return masker.mask_text(text) if masker else text


def escape_unprintable(line: str) -> str:
    """Escapes whatever a terminal would act on: escapes, line breaks and changes of direction."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in line)


def fail(message: str, status: int = REFUSED) -> NoReturn:
    print(f"tillgate: {scrub(mask_text(message))}", file=sys.stderr)
    raise typer.Exit(status)
