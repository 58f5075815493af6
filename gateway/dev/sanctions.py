"""A sandbox's sanctions list. Everyone on it is made up."""

from gateway.books.payouts.screening import lists
from gateway.books.payouts.screening.parties import SanctionedParty
from gateway.core.clock import real_ms
from gateway.core.settings import Settings
from gateway.storage.stores import books_database

PARTIES = (
    SanctionedParty(1, "BLOCKED TRADING COMPANY LTD.", "entity", ("SANDBOX",), ("EMBARGO EXPORTS",)),
    SanctionedParty(2, "SANCTIONOV, Testor Examplovich", "individual", ("SANDBOX",), ("PROHIBIDO, Ejemplo",)),
    SanctionedParty(3, "FORBIDDEN VOYAGER", "vessel", ("SANDBOX",)),
)


async def import_made_up_list(settings: Settings) -> None:
    """Unless there is a list already."""
    async with books_database(settings) as books:
        if await lists.latest_list(books) is None:
            await lists.import_list(books, PARTIES, real_ms(), made_up=True)
