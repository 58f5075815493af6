"""A party on a sanctions list, and a match between a payee's name and one of its names."""

from msgspec import Struct


class SanctionedParty(Struct, frozen=True, gc=False, omit_defaults=True):
    uid: int
    name: str  # a person's is `SURNAME, Given names`
    kind: str  # individual, entity, vessel or aircraft
    programs: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    weak_aliases: tuple[str, ...] = ()  # nicknames and acronyms, which OFAC marks as too broad to rely on


class SanctionsMatch(Struct, frozen=True):
    screened: str  # the payee's name
    party: int
    listed: str  # the name or alias that it resembles
    programs: tuple[str, ...]
    score: int  # how alike the two are, up to 100. It is for the reviewer, and decides nothing
