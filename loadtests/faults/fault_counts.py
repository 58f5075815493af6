"""How often each fault was tried, and how often it found something to hurt."""

from msgspec import Struct


class FaultCount(Struct):
    tried: int = 0
    struck: int = 0  # the tries that caught work in flight
    caught: int = 0  # requests, calls, transactions or posts


class FaultCounts(dict[str, FaultCount]):
    def add(self, fault: str, caught: int) -> None:
        tally = self.setdefault(fault, FaultCount())
        tally.tried += 1
        tally.struck += caught > 0
        tally.caught += caught
