"""Reads a provider's CSV file as it was sent, or as a spreadsheet has saved it since. Nothing ambiguous is guessed."""

from adapters.sheets.cells import BadCell, is_rounded
from adapters.sheets.sheet import Layout, Sheet, not_utf8

__all__ = ["BadCell", "Layout", "Sheet", "is_rounded", "not_utf8"]
