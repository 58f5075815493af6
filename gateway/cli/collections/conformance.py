"""`tillgate collections conformance`: the fixtures, against the model or any service."""

import os
from typing import Annotated

import typer

from gateway.cli.collections.formatting import report_record
from gateway.cli.shell import REFUSED, UNUSABLE, AsJson, command, config_path, fail, group
from gateway.collections.segmentation.conformance import fixtures, implementations
from gateway.core.settings import required
from gateway.core.settings_file import load_settings

KEY_VARIABLE = "TILLGATE_COLLECTIONS_KEY"

app = group()


@command(app, "conformance")
async def conformance(
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help=f"Any implementation. Its key is in ${KEY_VARIABLE}.")
    ] = None,
    library: Annotated[bool, typer.Option("--library", help="Test the model itself, with no server.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run fixtures F1 to F21 and the tie, by default against the service in the settings.

    Over HTTP this leaves made-up accounts behind, and switches every account's rule version for a moment.
    """
    if library and url:
        fail("Give --library or --url, not both.", UNUSABLE)
    if library:
        verdicts = await fixtures.run(implementations.LibraryImplementation())
    else:
        async with implementations.open_remote(*_target(url)) as target:
            verdicts = await fixtures.run(target)
    passed = sum(each.passed for each in verdicts)
    lines = [f"{each.fixture:<4} {'passed' if each.passed else f'FAILED: {each.detail}'}" for each in verdicts]
    result = {"passed": passed, "failed": len(verdicts) - passed, "fixtures": verdicts}
    report_record(result, as_json, [*lines, f"{passed} of {len(verdicts)} passed."])
    if passed < len(verdicts):
        raise typer.Exit(REFUSED)


def _target(url: str | None) -> tuple[str, str]:
    """The key in the settings is never sent to another address."""
    if url is None:
        section = required(load_settings(config_path()).collections, "collections")
        return section.url, section.key
    if not url.startswith(("http://", "https://")):
        fail("--url begins with http:// or https://.", UNUSABLE)
    if not ((key := os.environ.get(KEY_VARIABLE, "").strip()) and key.isprintable()):
        fail(f"Put that service's key in ${KEY_VARIABLE}.", UNUSABLE)
    return url, key
