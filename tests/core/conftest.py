import asyncio

import uvloop


def pytest_asyncio_loop_factories(item):
    """The HTTP servers depend on how a transport behaves, so they are tested on the loop that the roles use."""
    if item.path.name.startswith("test_http"):
        return {"uvloop": uvloop.new_event_loop}
    return {"asyncio": asyncio.new_event_loop}
