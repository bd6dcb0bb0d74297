"""Builds the manual as `make docs` does, and reads it in Chromium."""

import functools
import re
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.inspector.conftest import browser  # noqa: F401
from tests.surface import python

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", folder]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8", timeout=1200)
    assert done.returncode == 0, done.stderr
    return folder


def test_the_reference_has_every_public_name_and_method(built):
    shown = set(re.findall(r'<h\d id="([\w.]+)"', (built / "reference.html").read_text("utf-8")))
    public = set()
    for module in python.MODULES:
        for name, thing in python.exported(module).items():
            members = python.members(thing) if isinstance(thing, type) else ()
            public |= {f"{module}.{name}", *(f"{module}.{name}.{member}" for member in members)}
    assert sorted(public - shown) == []
    assert [name for name in shown if re.search(r"\._[a-z]|\.test_", name)] == []


def test_no_page_loads_from_another_host_or_shows_raw_markdown(built):
    foreign = re.compile(r'\bsrc="(?:https?:)?//|<link[^>]+href="(?:https?:)?//')
    for page in built.rglob("*.html"):
        text = page.read_text("utf-8")
        assert not foreign.search(text), page
        assert not re.search("<p>(```|:::)", text), page


def test_search_finds_a_guide_and_a_name_without_leaving_the_site(built, browser):  # noqa: F811
    files = functools.partial(SimpleHTTPRequestHandler, directory=built)
    with ThreadingHTTPServer(("127.0.0.1", 0), files) as server, browser.new_context() as context:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            url, foreign = f"http://127.0.0.1:{server.server_port}/", []
            context.route(
                lambda address: not address.startswith(url),
                lambda route: (foreign.append(route.request.url), route.abort()),
            )
            page = context.new_page()
            for words, found in [("satay", "guides/memory.html"), ("retry_jobs", "reference.html")]:
                page.goto(f"{url}?q={words}", timeout=120_000)
                expect(page.locator(f".md-search-result a[href*='{found}']").first).to_be_visible()
        finally:
            server.shutdown()
    assert foreign == []
