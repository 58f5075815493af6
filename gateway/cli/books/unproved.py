"""What the commands print when the books are not proved, and their advice for a sandbox."""

from collections.abc import Sequence
from typing import NoReturn

from gateway.cli.shell import fail
from gateway.core.settings import Settings

_SIMULATED_BANK = (
    "The simulated bank writes its next statement for `tillgate sandbox statement --out FILE`, and with --all one "
    "that makes up for any that were lost. docs/merchants/sandbox.md says how to pay money in."
)


def sandbox_advice(settings: Settings) -> list[str]:
    return [_SIMULATED_BANK] if settings.mode == "sandbox" else []


def fail_unproved(settings: Settings, consequence: str, reasons: Sequence[str]) -> NoReturn:
    fail("\n  ".join([f"The books are not proved, so {consequence}.", *reasons, *sandbox_advice(settings)]))
