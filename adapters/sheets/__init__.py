"""Reads a provider's CSV file as it was sent, or as a spreadsheet has saved it since. Nothing ambiguous is guessed."""

from adapters.sheets.cells import BadCell
from adapters.sheets.sheet import Layout, Sheet

__all__ = ["BadCell", "Layout", "Sheet"]
