import pytest
from playwright.sync_api import expect, sync_playwright

import threadkeep as tk
from tests.inspector.kit import Clock, Tab, launch
from tests.server.kit import Threaded
from tests.services import programs
from tests.services.fixtures import _require

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    """For a module only: Playwright keeps an event loop running, which other tests cannot have."""
    _require(programs.chromium_program)
    with sync_playwright() as playwright, launch(playwright) as started:
        yield started


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch, days=3)


@pytest.fixture
def store():
    with tk.open(":memory:", background=False) as opened:
        yield opened


@pytest.fixture
def site(store):
    with Threaded(store) as started:
        yield started


@pytest.fixture
def screen():
    return {}


@pytest.fixture
def tab(browser, site, screen):
    """It fails the test on any console error, policy violation or request to another place."""
    with browser.new_context(**screen) as context:
        opened = Tab(context.new_page(), site.url)
        yield opened
        opened.require_clean()
