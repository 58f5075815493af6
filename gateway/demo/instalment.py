"""A borrower's instalment, as the lender's collections scheduler sees it."""

import itertools
from datetime import datetime
from typing import Any

from gateway.demo.driver import DemoStack, expect, wait_for

ACCOUNT = "AB12345678"
CHASING = ("ArrearsMessaging", "Escalation", "CountFailure")


class Instalment:
    def __init__(self, stack: DemoStack, amount: int, due: datetime) -> None:
        self.debt = {"account": ACCOUNT, "period": f"{due:%Y-%m}"}
        self._stack = stack
        self._path = f"/v1/accounts/{ACCOUNT}/periods/{self.debt['period']}"
        self._requests = itertools.count()
        stack.call("sandbox", "PUT", f"/host/accounts/{ACCOUNT}", {"pursuableMinor": amount, "monthsInArrears": 1})
        stack.call("collections", "PUT", self._path, {"dueAt": due.isoformat(), "grace": "P3D"})

    def becomes(self, state: str) -> Any:
        return wait_for(
            f"the instalment is {state}",
            lambda: self._stack.call("collections", "GET", self._path),
            lambda period: period["state"] == state,
        )

    def ask(self, action: str) -> Any:
        """The decision, whose `reason` is null if the action was permitted."""

        def decide() -> Any:
            request = {"id": f"request-{next(self._requests)}", "action": action}
            return self._stack.ask("collections", "POST", f"{self._path}/actions", request).body

        return wait_for(
            "collections has read the log", decide, lambda decision: decision.get("reason") != "NotCaughtUp"
        )

    def refuse_chasing(self, reason: str) -> str:
        """Asks for every way of chasing, and gives the words in which the first was refused."""
        decisions = [self.ask(action) for action in CHASING]
        expect(f"all chasing is refused as {reason}", {each.get("reason") for each in decisions}, {reason})
        return str(decisions[0]["message"])
