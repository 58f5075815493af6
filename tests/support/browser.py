"""Debian's Chromium under Playwright, kept off the network, and what a buyer does in it."""

import asyncio
import contextlib
import re

from playwright.sync_api import expect, sync_playwright

from loadtests.harness.servers import system_program

TIMEOUT_MS = 45_000
FLAGS = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
)
PHONE = {"viewport": {"width": 320, "height": 640}, "is_mobile": True, "has_touch": True}


class Chromium:
    """Playwright leaves its event loop marked as running, which would stop every async test that came later.

    So the mark is set only while a test has a tab.
    """

    def __enter__(self):
        program = system_program("chromium", "chromium")
        expect.set_options(timeout=TIMEOUT_MS)
        self._playwright = sync_playwright().start()
        self._loop = asyncio.get_running_loop()
        with self._running():
            self._browser = self._playwright.chromium.launch(executable_path=program, args=FLAGS)
        return self

    def __exit__(self, *_):
        with self._running():
            self._browser.close()
            self._playwright.stop()

    @contextlib.contextmanager
    def _running(self):
        asyncio._set_running_loop(self._loop)
        try:
            yield
        finally:
            asyncio._set_running_loop(None)

    @contextlib.contextmanager
    def tab(self, **options):
        """Fails the test if a script in the tab throws."""
        with self._running(), self._browser.new_context(**options) as context:
            context.set_default_timeout(TIMEOUT_MS)
            thrown = []
            context.on("weberror", lambda event: thrown.append(event.error))
            yield context.new_page()
            assert thrown == []


def assert_fit_for_a_buyer(page):
    """Neither JSON nor any id of ours is on the screen."""
    text = page.locator("body").inner_text()
    assert not re.search(r"[{}]|\b[a-z]+_[0-9A-Za-z]+", text), text


class CardForm:
    """The fields, found by their labels as a screen reader finds them."""

    def __init__(self, page):
        self.frame = page.frame_locator("iframe[title='Secure card details']")
        self.number = self.frame.get_by_label("Card number")
        self.expiry = self.frame.get_by_label("Expiry date")
        self.cvc = self.frame.get_by_label("Security code")
        page.wait_for_load_state()
        self.number.wait_for()

    def fill(self, number="4242424242424242", expiry="12/44", cvc="737"):
        self.number.fill(number)
        self.expiry.fill(expiry)
        self.cvc.fill(cvc)
