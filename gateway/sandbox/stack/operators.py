"""A stack's two operators. One person holds both credentials here, so as to try dual control alone."""

from pathlib import Path

from gateway.core.settings import Settings
from gateway.operators import roster
from gateway.operators.notary import Notary
from gateway.operators.operator import new_secret
from gateway.sandbox.stack.files import write_private
from gateway.storage.database import Database

NAMES = ("operator1", "operator2")


def credential_file(folder: Path, name: str) -> Path:
    return folder / f"keys/{name}.credential"


async def found_operators(control: Database, settings: Settings, folder: Path) -> None:
    async with control.connection() as connection:
        wanted = await roster.founders_wanted(connection)
    for name in NAMES[len(NAMES) - wanted :]:
        credential = new_secret("operator")
        write_private(credential_file(folder, name), f"{credential}\n".encode())
        await roster.found(control, Notary(settings), name, credential)
