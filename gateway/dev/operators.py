"""A stack's two operators. One person holds both credentials here, so as to try dual control alone."""

import contextlib
from pathlib import Path

from gateway.core.clock import real_ms
from gateway.core.errors import Refusal
from gateway.core.settings import Settings, required
from gateway.dev.files import write_private
from gateway.operators import passkeys, roster
from gateway.operators.notary import Notary
from gateway.operators.operator import authenticate, new_secret
from gateway.storage.database import Database

NAMES = ("operator1", "operator2")
LINK_LIFETIME_MS = 86_400_000  # a stack is often started well before its console is wanted


def credential_file(folder: Path, name: str) -> Path:
    return folder / f"keys/{name}.credential"


async def found_operators(control: Database, settings: Settings, folder: Path) -> None:
    async with control.connection() as connection:
        wanted = await roster.founders_missing(connection)
    for name in NAMES[len(NAMES) - wanted :]:
        credential = new_secret("operator")
        write_private(credential_file(folder, name), f"{credential}\n".encode())
        await roster.add_founder(control, Notary(settings), name, credential)


async def enrolment_links(control: Database, settings: Settings, folder: Path) -> dict[str, str]:
    """None for an operator whose credential has since been revoked, or moved out of the folder."""
    links, public_url = {}, required(settings.console, "console").public_url
    for name in NAMES:
        with contextlib.suppress(Refusal, FileNotFoundError):
            operator = await authenticate(control, credential_file(folder, name).read_text().strip())
            expires_ms = real_ms() + LINK_LIFETIME_MS
            links[name] = await passkeys.issue_link(control, Notary(settings), operator, public_url, expires_ms)
    return links
