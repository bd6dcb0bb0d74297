"""Drives examples/web_chat in Chromium, served by uvicorn as its docstring says."""

import contextlib
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

import threadkeep as tk
from tests.cli.kinds import PNG
from tests.inspector.conftest import browser  # noqa: F401
from tests.inspector.kit import Tab, markup
from tests.waiting import until
from threadkeep.testing import Fault

EXAMPLE = Path(__file__).parent.parent / "examples" / "web_chat"
PDF = b"%PDF-1.4\n1 0 obj<</Type/Page>>endobj\n%%EOF"


class Chat(Tab):
    def say(self, text, *files):
        self.page.get_by_label("Message").fill(text)
        self.page.get_by_label("Attach").set_input_files(files)
        self.press("Send")

    def holds(self, *texts):
        expect(self.page.locator("article p")).to_have_text(texts)
        expect(self.page.get_by_role("button", name="Send")).to_be_visible()
        expect(self.page.locator(".planted")).to_have_count(0)

    def lists(self, *titles):
        expect(self.page.locator("#chats a")).to_have_text(titles)


@pytest.fixture
def visit(browser, tmp_path):  # noqa: F811
    """Opens the page as a new user. The first call starts the server."""
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        url, tabs = f"http://127.0.0.1:{listener.getsockname()[1]}", []

        def start(model=""):
            if not tabs:
                options = ["--app-dir", EXAMPLE, "--fd", str(listener.fileno()), "app:app"]
                server = subprocess.Popen(
                    [sys.executable, "-m", "uvicorn", *options],
                    cwd=tmp_path,
                    env=os.environ | {"MODEL": model},
                    pass_fds=[listener.fileno()],
                    stderr=stack.enter_context((tmp_path / "log").open("w")),
                )
                stack.enter_context(server)
                stack.callback(server.kill)
            tabs.append(Chat(stack.enter_context(browser.new_context()).new_page(), url))
            tabs[-1].page.goto(url, timeout=120_000)
            return tabs[-1]

        yield start
        for tab in tabs:
            tab.require_clean()
    assert "Traceback" not in (tmp_path / "log").read_text()


def test_with_no_key_it_streams_and_keeps_a_reply_whose_reader_left(visit, tmp_path):
    tab = visit()
    tab.say("안녕하세요")
    tab.shows("I am")
    tab.page.goto("about:blank")
    with tk.open(tmp_path / "web_chat.db", background=False) as store:
        session = store.session(store.sessions()[0].id)
        [reply] = until(lambda: session.history()[1:])
    assert reply.incomplete and reply.text.startswith("I am")
    tab.page.go_back()
    tab.holds("안녕하세요", reply.text)
    tab.shows("Stopped")


def test_a_chat_from_its_first_message_to_the_archive(visit, serve, tmp_path):
    slow = Fault(pause=0.2, reply="Let me think. " * 500)
    provider = serve([markup("reply"), slow, "Again.", "Edited.", Fault(status=400)])
    tab = visit("anthropic:claude-opus-5")
    image = {"name": "a.png", "mimeType": "image/png", "buffer": PNG}
    pdf = {"name": "<img class=planted>.pdf", "mimeType": "application/pdf", "buffer": PDF}

    def sent():
        messages = provider.requests[-1].body["messages"]
        return [block.get("text", block["type"]) for one in messages for block in one["content"]]

    tab.say(markup("ask"), image, pdf)
    tab.holds(markup("ask"), markup("reply"))
    tab.lists(markup("ask")[:60])
    tab.shows(pdf["name"])
    expect(tab.page.locator("article img")).to_have_js_property("naturalWidth", 1)
    assert sent() == ["image", "document", markup("ask")]

    tab.say("Go on")
    tab.shows("Let me")
    tab.press("Stop")
    tab.holds(markup("ask"), markup("reply"), "Go on", re.compile("^Let me"))
    tab.shows("Stopped")
    tab.press("Regenerate", tab.page.locator("article").last)
    tab.holds(markup("ask"), markup("reply"), "Go on", "Again.")
    assert sent()[3:] == [markup("reply"), "Go on"]

    tab.press("Edit")
    tab.say("다시")
    tab.holds("다시", "Edited.")
    assert sent() == ["image", "document", "다시"]
    with tk.open(tmp_path / "web_chat.db", background=False) as store:
        [spent] = store.usage()
    assert spent.calls == 4 and spent.known_cost > 0
    tab.shows(f"${spent.known_cost:.4f}, and 1 of unknown cost", within="#spent")

    tab.say("Fail")
    tab.shows("400", within="#problem")
    tab.holds("다시", "Edited.", "Fail")
    assert not any(request.violations for request in provider.requests)

    tab.page.evaluate("(title) => { window.prompt = () => title }", markup("title"))
    tab.press("Rename")
    tab.lists(markup("title"))
    tab.press("Archive")
    tab.lists()
    tab.page.get_by_label("Show archived").check()
    tab.lists(markup("title"))
    tab.holds("다시", "Edited.", "Fail")


def test_two_users_are_kept_apart(visit, serve):
    provider = serve()
    mina, joon = visit("openai:gpt-5.6"), visit()
    mina.say("My locker is in Haeundae.")
    mina.holds("My locker is in Haeundae.", "OK")
    hers = f"{mina.url}/chats/{mina.page.url.partition('#')[2]}"
    joon.page.reload()
    joon.shows("$0.0000", within="#spent")
    joon.lists()
    for method, body in [("GET", None), ("PATCH", {"title": "a"}), ("POST", {"rewind": 1})]:
        assert joon.page.request.fetch(hers, method=method, data=body).status == 404

    for tab, is_recalled in [(joon, False), (mina, True)]:
        tab.press("New chat")
        tab.holds()
        tab.say("Where is my locker?")
        tab.holds("Where is my locker?", "OK")
        assert ("Haeundae" in repr(provider.requests[-1].body)) == is_recalled
    mina.lists("Where is my locker?", "My locker is in Haeundae.")
    joon.lists("Where is my locker?")
