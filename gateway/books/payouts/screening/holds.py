"""Decides whether a payout must be held, as pure functions.

The sender decides again on every run, from the lists and signed releases. So editing the review queue releases nothing.
"""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from gateway.books.payouts.screening.parties import SanctionsMatch
from gateway.events.books_records import Payout

HoldCause = Literal["match", "no_list", "account"]  # a sanctions match, no adopted list, or an unverifiable account


class HoldGrounds(Struct, frozen=True):
    cause: HoldCause
    destination: str
    matches: tuple[SanctionsMatch, ...] = ()


class HoldRelease(Struct, frozen=True, forbid_unknown_fields=True):
    """The content of a proposal to send a held payout."""

    payout: str
    merchant: str
    amount: int
    currency: str
    grounds: HoldGrounds
    lasting: bool  # the matches are false positives, and must not hold later payouts to this account


def grounds_to_hold(
    payout: Payout,
    destination: str | None,
    has_list: bool,
    matches: Iterable[SanctionsMatch],
    releases: Sequence[HoldRelease],
) -> HoldGrounds | None:
    """None if the payout may be sent. `destination` is None for an unverifiable account. Pass verified releases."""
    if destination is None:
        return HoldGrounds("account", "")
    applicable = [
        each.grounds
        for each in releases
        if (each.merchant, each.grounds.destination) == (payout.merchant, destination)
        and (
            (each.payout, each.amount, each.currency) == (payout.id, payout.amount, payout.currency)
            or (each.lasting and each.grounds.cause == "match")
        )
    ]
    cleared = {(match.screened, match.party) for each in applicable for match in each.matches}
    remaining = {key: match for match in matches if (key := (match.screened, match.party)) not in cleared}
    if remaining:
        return HoldGrounds("match", destination, tuple(remaining[key] for key in sorted(remaining)))
    if not has_list and not any(each.cause == "no_list" for each in applicable):
        return HoldGrounds("no_list", destination)
    return None


def unreleased_matches(past: Iterable[SanctionsMatch], releases: Sequence[HoldRelease]) -> list[SanctionsMatch]:
    """A merchant's earlier matches that no release has covered.

    They go on holding payouts after the list changes. Otherwise one operator could lift a hold by importing another
    list.
    """
    reviewed = {(match.screened, match.party) for each in releases for match in each.grounds.matches}
    return [each for each in past if (each.screened, each.party) not in reviewed]


def describe_grounds(grounds: HoldGrounds) -> str:
    if grounds.cause == "no_list":
        return "no sanctions list had been adopted"
    if grounds.cause == "account":
        return "the approval of its settlement account cannot be verified"
    return "; ".join(
        f"{each.screened!r} resembles {each.listed!r} (party {each.party}, {' '.join(each.programs)}, {each.score}%)"
        for each in grounds.matches
    )
