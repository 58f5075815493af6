"""The demo's week. Each scene does something, checks the result, and only then narrates it."""

import itertools
from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import Any

from gateway.demo.driver import DemoReply, DemoStack, expect, wait_for
from gateway.demo.output import CURRENCY, dollars, figures, heading, quote, say, typed

MONDAY, TUESDAY, FRIDAY = 0, 1, 4
PROPOSER, APPROVER = "keys/operator1.credential", "keys/operator2.credential"

ACCOUNT = "AB12345678"
CHASING = ("ArrearsMessaging", "Escalation", "CountFailure")


class DemoInstalment:
    """A borrower's instalment, as the lender's collections team sees it."""

    def __init__(self, stack: DemoStack, amount: int, due: datetime) -> None:
        self.debt = {"account": ACCOUNT, "period": f"{due:%Y-%m}"}
        self._stack = stack
        self._path = f"/v1/accounts/{ACCOUNT}/periods/{self.debt['period']}"
        self._requests = itertools.count()
        stack.call("sandbox", "PUT", f"/host/accounts/{ACCOUNT}", {"pursuableMinor": amount, "monthsInArrears": 1})
        stack.call("collections", "PUT", self._path, {"dueAt": due.isoformat(), "grace": "P3D"})

    def wait_for_state(self, state: str) -> Any:
        return wait_for(
            f"the instalment is {state}",
            lambda: self._stack.call("collections", "GET", self._path),
            lambda period: period["state"] == state,
        )

    def request_action(self, action: str) -> Any:
        """The decision, whose `reason` is null if the action was permitted."""

        def decide() -> Any:
            request = {"id": f"request-{next(self._requests)}", "action": action}
            return self._stack.try_call("collections", "POST", f"{self._path}/actions", request).body

        return wait_for(
            "collections has read the log", decide, lambda decision: decision.get("reason") != "NotCaughtUp"
        )

    def expect_chasing_refused(self, reason: str) -> str:
        """Requests every chasing action, and returns the message with which the first was refused."""
        decisions = [self.request_action(action) for action in CHASING]
        expect(f"all chasing is refused as {reason}", {each.get("reason") for each in decisions}, {reason})
        return str(decisions[0]["message"])


class Week:
    def __init__(self, stack: DemoStack) -> None:
        self.stack = stack
        self.now = datetime.now(UTC)
        self.monday = self.now.replace(hour=0, minute=0, second=0, microsecond=0) + timedelta(7 - self.now.weekday())
        self.offset = timedelta()

    def play(self) -> None:
        self._advance_to(MONDAY, 9, "the shop opens")
        sale, contested = self._sell()
        timed_out = self._time_out()
        instalment = self._lose_an_instalment()
        self._advance_to(TUESDAY, 10, "a refund, a dispute, and still no word")
        self._refund(sale)
        self._lose_a_dispute(contested)
        self._send_the_notice(instalment)
        self._advance_to(TUESDAY, 18, "the settlement files")
        provider, deposited = self._settle(timed_out, instalment)
        self._advance_to(FRIDAY, 3, "the bank's statement")  # before the scheduler's own payout run
        self._refuse_to_pay()
        rebate = self._clear_a_break(provider, deposited)
        self._advance_to(FRIDAY, 4, "the close and the payout")
        self._pay_out(self._close(deposited + rebate))
        self._audit()

    def _advance_to(self, day: int, hour: int, title: str) -> None:
        wanted = self.monday + timedelta(day, hours=hour, seconds=1)
        seconds = int((wanted - datetime.now(UTC) - self.offset).total_seconds())
        moved = self.stack.run("sandbox", "advance", f"{seconds}s")
        self.now, self.offset = datetime.fromisoformat(moved["now"]), timedelta(seconds=moved["offset_s"])
        heading(f"{self.now:%A %H:%M}: {title}")

    def _pay(self, amount: int, card: str, key: str = "", **more: object) -> DemoReply:
        params = {"amount": amount, "currency": CURRENCY, "payment_method": card, "confirm": True, **more}
        return self.stack.try_call(
            "api", "POST", "/v1/payment_intents", params, {"Idempotency-Key": key} if key else None
        )

    def _charges(self, intent: Any = None) -> list[Any]:
        """What the providers themselves say that they took."""
        journal = self.stack.call("sandbox", "GET", f"/journal?payment_intent={intent['id']}" if intent else "/journal")
        return [entry for entry in journal["data"] if entry["operation"] == "authorize" and entry["live"]]

    def _wait_for_status(self, path: str, status: str) -> Any:
        return wait_for(f"{path} is {status}", lambda: self.stack.get(path), lambda found: found["status"] == status)

    def _balance(self, wanted_lines: int) -> tuple[int, int]:
        """The merchant's pending and available money, once the poster has posted that many lines."""
        path = "/v1/balance_transactions?limit=100"
        wait_for(
            f"{wanted_lines} lines are posted",
            lambda: self.stack.get(path)["data"],
            lambda lines: len(lines) == wanted_lines,
        )
        balance = self.stack.get("/v1/balance")
        pending, available = (sum(each["amount"] for each in balance[part]) for part in ("pending", "available"))
        return pending, available

    def _sell(self) -> tuple[Any, Any]:
        sales = [
            self._pay(amount, card, key=f"sale-{amount}").body
            for amount, card in ((10_000, "pm_card_visa"), (25_000, "pm_card_mastercard"), (5_000, "pm_card_amex"))
        ]
        expect("three payments succeed", [each.get("status") for each in sales], ["succeeded"] * 3)
        declined = self._pay(2_500, "pm_card_visa_chargeDeclinedInsufficientFunds")
        expect("the fourth is declined", declined.status, 402)
        first, second, third = (dollars(each["amount_received"]) for each in sales)
        say(
            f"Three buyers pay {first}, {second} and {third} by card. A fourth is declined:"
            f" {declined.body['error']['decline_code']}."
        )
        again = self._pay(10_000, "pm_card_visa", key="sale-10000").body
        expect("a repeat is the same payment", (again.get("id"), len(self._charges())), (sales[0]["id"], 3))
        say("The shop's server sends the first request again. It gets the same payment, and nobody is charged twice.")
        pending, _ = self._balance(3)
        [line] = self.stack.get(f"/v1/balance_transactions?source={sales[0]['latest_charge']}")["data"]
        say(
            f"Of that {first}, the gateway's fee and its tax take {dollars(line['fee'])}, and {dollars(line['net'])} is"
            f" the shop's. In all it has {dollars(pending)}, which is pending until the money is at the bank."
        )
        return sales[0], sales[2]

    def _time_out(self) -> Any:
        order = {"order_reference": "order-1042"}
        intent = self.stack.call("api", "POST", "/v1/payment_intents", {"amount": 7_500, "currency": CURRENCY, **order})
        for behaviour in (
            {"operation": "authorize", "decision": "approve", "reply": "hang", "callbacks": "none"},
            {"operation": "inquiry", "reply": "unavailable", "times": 1_000},
        ):
            self.stack.call("sandbox", "POST", "/scripts", {"payment_intent": intent["id"], **behaviour})
        say(f"The next buyer pays {dollars(intent['amount'])}, and the provider goes silent. The gateway waits...")
        path = f"/v1/payment_intents/{intent['id']}/confirm"
        intent = self.stack.call("api", "POST", path, {"payment_method": "pm_card_visa"})
        expect("a time-out is processing", intent["status"], "processing")
        say("...and at its deadline it neither guesses nor retries. The payment is `processing`:")
        quote(intent["processing"]["message"])
        impatient = self._pay(intent["amount"], "pm_card_mastercard", **order).body
        code = impatient.get("error", {}).get("code")
        expect("the order cannot be paid again", (code, len(self._charges())), ("order_already_has_payment", 4))
        say(
            f"The buyer tries another card for the same order, and is refused: {code}. That is just as well."
            " The provider did take the money, though it sends no callback and answers no inquiry."
        )
        return intent

    def _lose_an_instalment(self) -> DemoInstalment:
        instalment = DemoInstalment(self.stack, 15_000, due=self.monday - timedelta(30))
        intent = self._pay(15_000, "pm_card_resetApproved", collections=instalment.debt).body
        expect("a lost answer is processing", intent.get("status"), "processing")
        instalment.wait_for_state("Attempted")
        say(
            f"The shop also sells on credit. A customer who is a month behind pays an instalment of"
            f" {dollars(intent['amount'])}, and the connection drops before the provider's answer. The account is still"
            " in arrears, so the collections team asks whether it may chase. It may not:"
        )
        quote(instalment.expect_chasing_refused("AttemptUnconverged"))
        return instalment

    def _refund(self, sale: Any) -> None:
        refund = self.stack.call("api", "POST", "/v1/refunds", {"payment_intent": sale["id"], "amount": 2_000})
        self._wait_for_status(f"/v1/refunds/{refund['id']}", "succeeded")
        say(f"The first buyer returns an item, and is refunded {dollars(refund['amount'])}.")

    def _lose_a_dispute(self, sale: Any) -> None:
        self.stack.call("sandbox", "POST", "/disputes", {"payment_intent": sale["id"], "status": "open"})
        [dispute] = wait_for("a dispute opens", lambda: self.stack.get("/v1/disputes")["data"], bool)
        self.stack.call("api", "POST", f"/v1/disputes/{dispute['id']}/close", {})
        self._wait_for_status(f"/v1/disputes/{dispute['id']}", "lost")
        _, available = self._balance(5)
        expect("the refund and the dispute are owed", available, -2_000 - dispute["amount"])
        say(
            f"The third buyer disputes the {dollars(dispute['amount'])} as {dispute['reason']}, and the shop concedes."
            f" Its available balance is now {dollars(available)}, a debt that will come out of its next payout."
        )

    def _send_the_notice(self, instalment: DemoInstalment) -> None:
        instalment.wait_for_state("Indeterminate")
        expect(
            "a neutral notice is permitted",
            instalment.request_action("NeutralNotification").get("reason", "none given"),
            None,
        )
        say(
            "A day has passed with no word of the instalment, so it is Indeterminate. The customer may now be sent a"
            " neutral notice, and is. Chasing is still refused:"
        )
        quote(instalment.expect_chasing_refused("NotPermittedInState"))

    def _settle(self, timed_out: Any, instalment: DemoInstalment) -> tuple[str, int]:
        path = f"/v1/payment_intents/{timed_out['id']}"
        expect("only the file resolves the time-out", self.stack.get(path)["status"], "processing")
        files = [each for each in self.stack.run("sandbox", "settle", "--out", ".")["files"] if each["lines"]]
        imports = [
            ("settlement", "import", f"{each['provider']}.csv", "--provider", each["provider"]) for each in files
        ]
        say("A provider's file lists what it really took, and what it will pay. The finance team imports it.")
        typed(*imports)
        counts = Counter[str]()
        for words in imports:
            imported = self.stack.run(*words)
            counts.update({name: imported[name] for name in ("matched", "unmatched", "disputed")})
        expect(
            "every line matches", +counts, Counter(matched=sum(each["lines"] + len(each["deposits"]) for each in files))
        )
        deposited = sum(deposit["amount"] for each in files for deposit in each["deposits"])
        resolved = self._wait_for_status(path, "succeeded")
        [charged] = self._charges(resolved)
        say(
            f"All {counts['matched']} lines match, and promise a deposit of {dollars(deposited)}. One of them is"
            f" Monday's time-out, so that payment of {dollars(resolved['amount_received'])} has now succeeded, with one"
            " charge on the buyer's card."
        )
        [notice] = instalment.wait_for_state("Settled")["actions"]
        expect("the notice is the only contact", notice["action"], "NeutralNotification")
        expect("the notice is corrected", [each["state"] for each in notice["corrections"]], ["Settled"])
        instalment.expect_chasing_refused("NotPermittedInState")
        say(
            "Another is the instalment, which is now Settled. The customer had paid all along, and was never chased."
            " The correction is recorded beside the one notice that was sent."
        )
        return charged["provider"], deposited

    def _refuse_to_pay(self) -> None:
        refused = self.stack.try_run("payouts", "run")
        expect("nothing is paid on unproved books", (refused.status, self.stack.get("/v1/payouts")["data"]), (1, []))
        say("The two-day hold on the shop's money is over. But a provider's promise is not cash, so no payout can run:")
        typed(("payouts", "run"))
        quote(refused.error)

    def _import_statement(self) -> Any:
        self.stack.run("sandbox", "statement", "--out", "statement.xml")
        return self.stack.run("bank", "import", "statement.xml")

    def _clear_a_break(self, provider: str, deposited: int) -> int:
        line = {"kind": "credit", "amount": 1_250, "currency": CURRENCY, "text": "VOLUME REBATE"}
        self.stack.call("sandbox", "POST", "/bank/lines", line)
        imported = self._import_statement()
        expect("the statement has the deposit and one break", (imported["deposits"] > 0, imported["breaks"]), (True, 1))
        [found] = self.stack.run("breaks", "list")["breaks"]
        say("Then the statement comes.")
        typed(("bank", "import", "statement.xml"))
        say(
            f"It shows the deposit of {dollars(deposited)}, and {dollars(found['amount'])} that nothing explains. That"
            " is booked as a break, with an owner and an age. An operator finds that it is a rebate from the provider,"
            " and proposes the correction."
        )
        resolve = ("breaks", "resolve", found["id"], "--to", f"provider_cost:{provider}", "--reason", "Rebate")
        approve = ("proposals", "approve", self.stack.run(*resolve, "--as", PROPOSER)["proposal"], "--as")
        typed(resolve)
        alone = self.stack.try_run(*approve, PROPOSER)
        expect("one operator cannot do both", alone.status, 1)
        say("The same operator tries to approve it:")
        quote(alone.error)
        approved = self.stack.run(*approve, APPROVER)
        expect("the break is cleared", self.stack.run("breaks", "list")["breaks"], [])
        say(
            f"So {approved['decided_by']} approves what {approved['proposer']} proposed. The approval is signed, the"
            " correction is posted, and the break is gone."
        )
        return int(found["amount"])

    def _close(self, paid_in: int) -> int:
        closed = self.stack.run("books", "close")
        [cash] = closed["cash"]
        expect("the books equal the bank", (closed["proved"], cash["ledger"], cash["bank"]), (True, paid_in, paid_in))
        say("The close proves the books against the bank.")
        typed(("books", "close"))
        labels = {"ledger": "Cash by the books", "bank": "Cash at the bank", "difference": "Difference"}
        figures([*((label, cash[name]) for name, label in labels.items()), ("Owed to the shop", cash["available"])])
        return int(cash["available"])

    def _pay_out(self, owed: int) -> None:
        [payout] = self.stack.run("payouts", "run")["payouts"]
        expect("the payout is all that is owed", (payout["amount"], payout["status"]), (owed, "pending"))
        say(
            "Now money may leave. The shop is screened against the sanctions list, and an instruction goes to the bank."
        )
        typed(("payouts", "run"))
        lines = self.stack.get(f"/v1/balance_transactions?payout={payout['id']}&limit=100")["data"]
        total = Counter[str]()
        for line in lines:
            total.update({line["reporting_category"]: line["amount"], "fees": -line["fee"]})
        charges = self._charges()
        expect("it pays what the providers took", total["charge"], sum(each["captured"] for each in charges))
        labels = {"charge": f"{len(charges)} payments", "fees": "Fees and tax", "refund": "The refund"}
        rows = [(label, total[name]) for name, label in (labels | {"dispute": "The dispute"}).items()]
        expect("its lines sum to it", sum(amount for _, amount in rows), owed)
        figures([*rows, ("Payout", payout["amount"])])
        expect("the bank pays it once", self._import_statement()["payouts"], 1)
        self._wait_for_status(f"/v1/payouts/{payout['id']}", "paid")
        expect("the shop is owed nothing", self._balance(len(lines) + 1), (0, 0))
        say("The bank's next statement shows it, so it is `paid`, and the shop's balance is back at zero.")

    def _audit(self) -> None:
        heading("What is left")
        books = wait_for(
            "all is posted", lambda: self.stack.run("books", "trial-balance"), lambda now: not now["unposted"]
        )
        rows = [(each["name"], each["balance"]) for each in books["accounts"] if each["balance"]]
        expect("the books balance", sum(amount for _, amount in rows), 0)
        say("The cash that remains is the gateway's own earnings, and the tax on them. Debits are positive.")
        typed(("books", "trial-balance"))
        figures(rows)
        expect("the audit finds nothing", self.stack.try_run("audit").body, {"violations": []})
        typed(("audit",))
        say("The audit checks the stores against each other and against the providers' record. It finds nothing wrong.")
