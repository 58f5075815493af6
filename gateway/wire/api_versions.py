"""Stripe's names for the versions of its API."""

import re

# Stripe's Go, Java and .NET SDKs take an event only if the word after the dot is that of their own version.
CURRENT_VERSION = "2026-12-16.endive"
LISTS_DROPPED_IN = "2022-11-15"  # a version starts with its date, so versions sort by age

_VERSION = re.compile(r"(20\d\d-[01]\d-[0-3]\d(?:\.[a-z]+)?)(?:;.*)?", re.ASCII)  # an SDK adds its betas after a ;


def version_in(text: str | None) -> str | None:
    """Any date will do, since Stripe adds versions every month. None if the text does not name one."""
    found = _VERSION.fullmatch(text or "")
    return found[1] if found else None


def embeds_lists(version: str) -> bool:
    """Whether a payment intent comes with its `charges`, and a charge with its `refunds`, without being expanded."""
    return version < LISTS_DROPPED_IN
