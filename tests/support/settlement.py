"""Settlement files for log records, and a matcher beside a real poster. Its api is a port on which nothing listens."""

import contextlib
import io
import socket
from functools import partial

from adapters.registry import connected_providers
from adapters.sandbox.settlement import write_settlement
from adapters.settlement import Line, LineType, Window
from gateway.books.settlement.imports.importer import import_settlement_file
from gateway.books.settlement.reconciliation.evidence import send_evidence
from gateway.books.settlement.reconciliation.matcher import Matcher
from gateway.core.settings import Link, Provider, Settings

PROVIDERS = {name: Provider("sandbox_card", "http://127.0.0.1") for name in ("card_a", "card_b")}


def line(kind="payment", gross=10_000, cost=0, ref="", ours="", of="", batch="batch-000001", currency="usd"):
    return Line(0, batch, LineType(kind), ref, ours, currency, gross, cost, gross - cost, 1_700_000_000_000, of)


def line_for(records, **changes):
    """The line that settles a payment from `tests.support.books.payment`, at a cost of 1.2%."""
    attempt = records[-1].operations[0]
    fields = {"gross": attempt.amount, "cost": attempt.amount * 12 // 1_000, "currency": attempt.currency}
    return line(**(fields | {"ref": attempt.provider_ref or "", "ours": attempt.id} | changes))


def file_of(lines, window=(0, 1), batch="batch-000001"):
    windows = dict.fromkeys([each.batch for each in lines] or [batch], Window(*window))
    return "".join(write_settlement(windows, lines)).encode()


async def load(matcher, lines, provider="card_a", **options):
    """Imports lines, or a file's bytes."""
    content = lines if isinstance(lines, bytes) else file_of(lines)
    return await import_settlement_file(matcher, provider, io.BytesIO(content), f"{provider}.csv", **options)


def counts(imported):
    return imported.summary.matched, imported.summary.unmatched, imported.summary.disputed


@contextlib.contextmanager
def matcher_beside(ledger):
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        link = Link("s" * 32, api=f"http://127.0.0.1:{closed_port.getsockname()[1]}")
        providers = connected_providers(Settings("sandbox", providers=PROVIDERS))
        yield Matcher(ledger.books, ledger.logs[:1], ledger.clock, providers, partial(send_evidence, link))
