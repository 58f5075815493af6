"""Made-up card exports in Stripe's two formats, and a GnuPG home with a key to encrypt them to."""

import contextlib
import csv
import io
import json
import random
import string
import subprocess
import tempfile
from pathlib import Path

from stdnum import luhn

from loadtests.harness.servers import system_program

ADDRESS = ("city", "country", "line1", "line2", "state", "zip")
CARD_COLUMNS = (*(f"address_{each}" for each in ADDRESS), "exp_month", "exp_year", "id", "name", "number")
COLUMNS = (
    *("description", "name", "email", "id"),
    *(f"card.{each}" for each in CARD_COLUMNS),
    *("default_source", "card.transaction_ids"),
)


def customers(count, cards_each=1, seed=0):
    """As the JSON has them. Ids are random, as real ones are, and so fall anywhere in an index."""
    draw = random.Random(seed)

    def old_id(prefix, length):
        return prefix + "".join(draw.choices(string.ascii_letters + string.digits, k=length))

    def card(name):
        digits = f"4{draw.randrange(10**14):014}"
        address = ("Springfield", "US", f"{draw.randrange(1, 999)} Main St.", None, "MA", "01101")
        return {f"address_{key}": value for key, value in zip(ADDRESS, address, strict=True)} | {
            "id": old_id(draw.choice(("card_", "pm_")), 24),
            "number": digits + luhn.calc_check_digit(digits),
            "name": name,
            "exp_month": draw.randrange(1, 13),
            "exp_year": draw.randrange(2035, 2045),
            "transaction_ids": f"0{draw.randrange(10**14):014}",
        }

    for number in range(count):
        cards = [card(name := f"Zoë Buyer {number}") for _ in range(cards_each)]
        yield {
            "id": old_id("cus_", 14),
            "name": name,
            "email": f"buyer{number}@example.com",
            "description": 'Pays "yearly", by card',
            "default_source": cards[-1]["id"],
            "cards": cards,
        }


def csv_lines(customers):
    yield ",".join(COLUMNS).upper() + "\n"
    for customer in customers:
        for card in customer.get("cards") or [{}]:
            fields = customer | {f"card.{name}": value for name, value in card.items()}
            csv.writer(line := io.StringIO(), lineterminator="\n").writerow(map(fields.get, COLUMNS))
            yield line.getvalue()


def json_lines(customers):
    """Customer 0 is on line 2, and so on."""
    yield '{"customers": ['
    for place, customer in enumerate(customers):
        yield f"{',' * bool(place)}\n{json.dumps(customer, ensure_ascii=False)}"
    yield "\n]}\n"


def as_bytes(write, customers):
    return "".join(write(customers)).encode()


class GnuPG:
    def __init__(self, home):
        self.home, self.env = home, {"GNUPGHOME": str(home)}

    def command(self, *words):
        return ["gpg", "--homedir", self.home, "--batch", "--quiet", "--pinentry-mode", "loopback", *words]

    def run(self, *words, input=b""):
        return subprocess.run(self.command(*words), input=input, capture_output=True, check=True).stdout

    def make_key(self, name, passphrase=""):
        self.run("--passphrase", passphrase, "--quick-generate-key", name, "future-default", "default", "never")

    def encrypt(self, plaintext, *options, to="import"):
        return self.run("--recipient", to, *options, "--encrypt", input=plaintext)


@contextlib.contextmanager
def gnupg():
    """With a key called `import`. Its agent ends with the block."""
    system_program("gpg", "gpg gpg-agent")
    with tempfile.TemporaryDirectory(prefix="tillgate-") as home:  # short, since it holds a socket
        Path(home, "gpg-agent.conf").write_text("s2k-count 65536\ndefault-cache-ttl 0\n")
        try:
            (made := GnuPG(Path(home))).make_key("import")
            yield made
        finally:
            subprocess.run(["gpgconf", "--homedir", home, "--kill", "gpg-agent"], check=True)
