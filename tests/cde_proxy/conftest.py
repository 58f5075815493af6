import uvloop


def pytest_asyncio_loop_factories():
    """The loop that the CDE runs on, whose transports and TLS differ from asyncio's own."""
    return {"uvloop": uvloop.new_event_loop}
