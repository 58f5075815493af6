"""Resegmentation's HTTP routes: account updates, records, queues and rule versions."""

import re
from codecs import BOM_UTF8
from typing import Annotated, Any

import msgspec
import orjson
from msgspec import Meta, Struct, field

from gateway.collections.app import MAX_PAGE_ITEMS, Route, page_limit, page_of, read_json, read_query, whole_number
from gateway.collections.context import ChaseLookup, ServiceContext, record_in_audit_trail, refuse_if_live
from gateway.collections.instants import parse_instant_us
from gateway.collections.segmentation import history, pulls, rule_versions, sweep
from gateway.collections.segmentation.ingestion import Ingestion
from gateway.collections.segmentation.model import SCHEMAS, RuleVersion, encode_record
from gateway.collections.segmentation.queues import queue_page
from gateway.collections.segmentation.writer import SegmentationWriter
from gateway.core.errors import Refusal, no_such, overloaded
from gateway.core.http import Request, Response, json_response, read_body
from gateway.core.params import invalid

NDJSON = "application/x-ndjson"
MAX_BODY_BYTES = 32 * 1024 * 1024  # about 140,000 updates, which are answered in well under a proxy's minute
MAX_BODY_UPDATES = 200_000  # more than fit unless they are junk, each line of which costs a row
MAX_BYTES_IN_FLIGHT = 4 * MAX_BODY_BYTES  # one batch is written at a time, so more would only wait, and take memory

_LINE = re.compile(rb"[^\n]+")


class _RuleVersionBody(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    version: str
    accepted_schema_versions: Annotated[tuple[str, ...], Meta(max_length=100)]
    late_months: Any = field(name="L", default=None)  # whatever is wrong with it is for P3 to say


class SegmentationRoutes:
    def __init__(
        self, context: ServiceContext, writer: SegmentationWriter, ingestion: Ingestion, chase_fields: ChaseLookup
    ) -> None:
        self._context = context
        self._database = context.database
        self._writer = writer
        self._ingestion = ingestion
        self._chase_fields = chase_fields
        self._bytes_in_flight = 0

    def table(self) -> list[Route]:
        return [
            ("POST", "/v1/account-updates", self._ingest_updates),
            ("GET", "/v1/account-updates/{entry}", self._raw_update),
            ("GET", "/v1/accounts/{id}", self._account),
            ("GET", "/v1/accounts/{id}/decisions", self._decisions),
            ("GET", "/v1/accounts/{id}/updates", self._entries),
            ("GET", "/v1/accounts/{id}/pull", self._pull),
            ("GET", "/v1/dead-letters", self._entries),
            ("GET", "/v1/contract-breaches", self._breaches),
            ("GET", "/v1/queues/{queue}", self._queue),
            ("GET", "/v1/rule-versions", self._versions),
            ("POST", "/v1/rule-versions", self._publish),
            ("GET", "/v1/rule-versions/{version}", self._version),
            ("GET", "/v1/rule-versions/{version}/dry-run", self._dry_run),
            ("POST", "/v1/rule-versions/{version}/activate", self._activate),
            ("GET", "/v1/schema-versions/{version}", self._schema),
        ]

    async def _ingest_updates(self, request: Request) -> Response:
        if request.headers.get("Content-Encoding", "identity").lower() != "identity":
            raise Refusal(None, "Send the body uncompressed.", status=415)
        size = min(MAX_BODY_BYTES if request.content_length is None else request.content_length, MAX_BODY_BYTES)
        if request.content.is_eof():
            size = request.content.total_bytes
        if self._bytes_in_flight + size > MAX_BYTES_IN_FLIGHT:
            raise overloaded(f"{self._bytes_in_flight} bytes of updates are in progress.")
        self._bytes_in_flight += size
        try:
            if request.headers.get("Expect", "").lower() == "100-continue":  # curl waits for this before a big file
                await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                request.writer.output_size = 0
            body = await read_body(request, MAX_BODY_BYTES)
            if request.content_type != NDJSON:
                return json_response(await self._ingestion.ingest(body))
            results = await self._ingestion.ingest_many(_lines(body))
            return Response(body=msgspec.json.Encoder().encode_lines(results), content_type=NDJSON)
        finally:
            self._bytes_in_flight -= size

    async def _raw_update(self, _request: Request, entry: str) -> Response:
        raw = await history.raw_update(self._database, whole_number({"entry": entry}, "entry", 0))
        return Response(body=raw, content_type="application/octet-stream")

    async def _account(self, _request: Request, account_id: str) -> Response:
        return _answer(await history.record_of(self._database, account_id))

    async def _decisions(self, request: Request, account_id: str) -> Response:
        after, limit = _paging(request)
        await history.record_of(self._database, account_id)
        found = await history.decisions_of(self._database, account_id, after, limit + 1)
        return _answer(page_of(found, limit, history.cursor_of))

    async def _entries(self, request: Request, account_id: str | None = None) -> Response:
        after, limit = _paging(request)
        if account_id is not None:
            await history.record_of(self._database, account_id)
        found = await history.entries_of(self._database, account_id, after, limit + 1)
        return _answer(page_of(found, limit, history.cursor_of))

    async def _pull(self, _request: Request, account_id: str) -> Response:
        if (pull := await pulls.pull_of(self._database, account_id)) is None:
            raise no_such("Held account", account_id)
        return json_response(pull)

    async def _breaches(self, request: Request) -> Response:
        query = read_query(request, "limit", "after")
        limit, after = page_limit(query), query.get("after", "")
        if after and not (after.isascii() and after.isalnum()):
            raise invalid("after", "the `next` of an earlier page")
        found = await pulls.open_pulls(self._database, after, limit + 1, breached=True)
        return _answer(page_of(found, limit, lambda pull: pull.account_id))

    async def _queue(self, request: Request, queue: str) -> Response:
        query = read_query(request, "limit", "after", "as_of")
        as_of_us = parse_instant_us(query["as_of"]) if "as_of" in query else None
        page = await queue_page(self._database, queue, page_limit(query), query.get("after"), as_of_us)
        body = orjson.loads(encode_record(page))
        if page.data:
            chase_fields = await self._chase_fields([entry.account_id for entry in page.data])
            for entry in body["data"]:
                entry.update(chase_fields[entry["accountId"]])
        return json_response(body)

    async def _versions(self, _request: Request) -> Response:
        return _answer(
            {"data": await rule_versions.list_published(self._database), "mode": self._context.settings.mode}
        )

    async def _publish(self, request: Request) -> Response:
        given = await read_json(request, _RuleVersionBody)
        late: Any = given.late_months
        if isinstance(late, float) and late.is_integer():
            late = int(late)
        rules = RuleVersion(given.version, late, tuple(sorted(set(given.accepted_schema_versions))))
        rule_versions.require_publishable(rules)
        if not await rule_versions.list_published(self._database, rules.version):
            await record_in_audit_trail(
                self._context.settings, "collections.publish", rules.version, {"L": rules.late_months}
            )
        is_new = await rule_versions.publish(self._database, rules)
        return json_response(await rule_versions.describe(self._database, rules.version), 201 if is_new else 200)

    async def _version(self, _request: Request, version: str) -> Response:
        return json_response(await rule_versions.describe(self._database, version))

    async def _dry_run(self, _request: Request, version: str) -> Response:
        rules = await rule_versions.read_rules(self._database, version)
        return json_response(await sweep.dry_run(self._database, rules))

    async def _activate(self, request: Request, version: str) -> Response:
        refuse_if_live(self._context.settings, "activate rules", "collections rules activate")
        read_query(request)  # so that `?dry_run=true` cannot be taken for the real thing
        if (await read_body(request)).strip() not in (b"", b"{}", b"null"):
            raise Refusal("parameter_unknown", "Activation takes no body. To try a version, GET its /dry-run.")
        found = await rule_versions.describe(self._database, version)
        if found.active:
            return json_response(found)
        await record_in_audit_trail(self._context.settings, "collections.rules", version, {"L": found.late_months})
        await rule_versions.activate(self._writer, version)
        return await self._version(request, version)

    async def _schema(self, _request: Request, version: str) -> Response:
        if version not in SCHEMAS:
            raise no_such("schema version", version)
        return json_response({"schema": SCHEMAS[version].document, "meanings": SCHEMAS[version].meanings})


def _lines(body: bytes) -> list[bytes]:
    lines = []
    for match in _LINE.finditer(body):
        if (line := match[0]).removeprefix(BOM_UTF8).strip(b" \t\r"):
            lines.append(line)
        if len(lines) > MAX_BODY_UPDATES:
            message = f"The body has more than {MAX_BODY_UPDATES} lines. Nothing was stored. Send it in parts."
            raise Refusal("body_too_large", message, status=413)
    return lines


def _paging(request: Request) -> tuple[int, int]:
    query = read_query(request, "limit", "after")
    return whole_number(query, "after", 0), page_limit(query, MAX_PAGE_ITEMS)


def _answer(body: object) -> Response:
    return json_response(encode_record(body))
