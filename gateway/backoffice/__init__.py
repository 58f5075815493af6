"""Operators' actions that span planes or stores. The commands and the console both call them."""
