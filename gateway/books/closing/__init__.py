"""The daily close, the proof of the books against the bank, and the timetable on which payouts follow them.

`proof` is what the payouts' gate asks. `closes.close` closes the finished days and stores their proof.
"""

from gateway.books.closing.position import Position, Proof
from gateway.books.closing.proving import proof

__all__ = ["Position", "Proof", "proof"]
