"""Sessions whose client has frozen where PostgreSQL does not take them for idle."""

import asyncio
import contextlib


@contextlib.asynccontextmanager
async def stalled_copy(connection, table):
    async def nothing_more():
        yield b""
        await asyncio.Event().wait()

    copying = asyncio.create_task(connection.copy_to_table(table, source=nothing_more()))
    try:
        yield
    finally:
        copying.cancel()
        connection.terminate()
        await asyncio.gather(copying, return_exceptions=True)


@contextlib.asynccontextmanager
async def stalled_prepare(connection, table):
    await connection.prepare(f"SELECT FROM {table}")
    try:
        yield
    finally:
        connection.terminate()
