"""Resegmentation's part of the collections role: its routes and its background tasks."""

import contextlib
import functools
from collections.abc import AsyncIterator

import aiohttp

from gateway.collections.app import Route
from gateway.collections.context import ChaseLookup, ServiceContext
from gateway.collections.segmentation import metrics
from gateway.collections.segmentation.ingestion import Ingestion
from gateway.collections.segmentation.pulls import Puller
from gateway.collections.segmentation.routes import SegmentationRoutes
from gateway.collections.segmentation.search import open_indexer
from gateway.collections.segmentation.sweep import sweep_batch
from gateway.collections.segmentation.writer import SegmentationWriter
from gateway.core.logs import log
from gateway.storage.database import Database

POLL_S = 0.5  # how late a pull or the start of a sweep can be
MEASURE_EVERY_S = 5

_GAUGE_VALUES = (
    "SELECT count(*), count(breached_at_ms), (SELECT count(swept_through) FROM segmentation_head) FROM pulls"
)


@contextlib.asynccontextmanager
async def open_segmentation(context: ServiceContext, chase_fields: ChaseLookup) -> AsyncIterator[list[Route]]:
    role, section = context.role, context.section
    writer = SegmentationWriter(context.database, context.clock)
    ingestion = Ingestion(writer, section.pull_attempts)
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        await enter(role.repeating(functools.partial(sweep_batch, writer), POLL_S))
        await enter(role.repeating(functools.partial(_measure, context.database), MEASURE_EVERY_S))
        if section.host_url is None:
            log.warning("no host_url in [collections], so a Held account waits for the host to send it again")
        else:
            session = await enter(aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()))
            await enter(role.repeating(Puller(context, session, ingestion.ingest).send_due, POLL_S))
        if section.opensearch is not None:
            await enter(role.background((await enter(open_indexer(section.opensearch, context.database))).run()))
        yield SegmentationRoutes(context, writer, ingestion, chase_fields).table()


async def _measure(database: Database) -> None:
    [values] = await database.fetch(_GAUGE_VALUES)
    for gauge, value in zip((metrics.HELD, metrics.BREACHES, metrics.SWEEPING), values, strict=True):
        gauge.set(value)
