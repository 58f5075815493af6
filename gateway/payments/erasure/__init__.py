"""Erases from the vault each card that can never be used again."""
