"""The store's own calls emit spans with no content, and cost nothing unless someone traces."""

import asyncio
import subprocess
import sys

import pytest
from opentelemetry import trace

import threadkeep as tk
from tests.compatibility import outsiders
from tests.histories import user
from tests.models.conftest import spans  # noqa: F401
from tests.models.driving import CAPTURE

# ruff: noqa: F811


def own(span):
    prefix = "threadkeep."
    return {k.removeprefix(prefix): v for k, v in span.attributes.items() if k.startswith(prefix)}


def test_a_turn_has_spans_with_figures_and_no_content(any_store, spans, monkeypatch):
    monkeypatch.setenv(CAPTURE, "true")
    any_store.session("old", user="mina").append(user("My greyhound Pluto eats salmon."))
    session = any_store.session("new\ud83d", user="mina")
    session.append([user("Hello."), user("Which salmon does my greyhound Pluto eat?")])
    context = session.context("anthropic", system="Be terse.", policy=tk.Policy(budget=9000))
    assert "eats salmon" in str(context.request)
    hits = any_store.memory("mina").recall("greyhound")

    _, append, recall, built, asked = spans()
    assert (append.name, own(append)) == ("threadkeep.append", {"messages": 2, "head": 2})
    assert (recall.name, own(recall)) == ("threadkeep.recall", {"scopes": 1, "hits": 1})
    assert recall.parent.span_id == built.context.span_id
    assert (built.name, own(built)["budget"]) == ("threadkeep.context", 9000)
    assert (own(built)["tokens"], own(built)["head"]) == (context.tokens, context.head)
    assert {one.attributes["gen_ai.conversation.id"] for one in (append, recall, built)} == {"new?"}
    assert (asked.parent, own(asked)["hits"]) == (None, len(hits))
    for word in ("mina", "greyhound", "salmon", "terse"):
        assert not any(word in one.to_json() for one in spans())


def test_a_moved_prefix_a_preview_and_a_failure_are_told(session, spans):
    session.append([user("One."), {"role": "assistant", "content": "Two."}, user("Three.")])
    session.context("anthropic")
    session.replace(1, user("Uno."))
    session.context(preview=True)
    assert (own(spans()[-1])["prefix_moved_by"], own(spans()[-1])["preview"]) == (
        ("replace",),
        True,
    )
    with pytest.raises(tk.ConflictError):
        session.append(user("Late."), expect=1)
    assert (spans()[-1].attributes["error.type"], spans()[-1].events) == ("ConflictError", ())


def test_awaited_calls_stand_under_the_callers_span(sqlite_url, spans):
    async def turn():
        async with tk.open_async(sqlite_url) as store:
            session = await store.session("a")
            with trace.get_tracer("app").start_as_current_span("request") as request:
                await session.append(user("Hello."))
                await session.context("anthropic")
        return request.get_span_context().span_id

    request = asyncio.run(turn())
    assert [(one.name, one.parent.span_id) for one in spans()] == [
        ("threadkeep.append", request),
        ("threadkeep.context", request),
    ]


def test_each_frameworks_messages_have_spans(store, serve, spans):
    serve()
    outsiders.chat(store, "Is the dining car open?")
    outsiders.fill_graph(store)
    appends = (one for one in spans() if one.name == "threadkeep.append")
    traced = {one.attributes["gen_ai.conversation.id"] for one in appends}
    assert traced == {info.id for info in store.sessions() if store.session(info.id).messages()}


UNTRACED = """
import sys, threadkeep as tk
session = tk.open(":memory:").session("a", user="mina")
session.append({"role": "user", "content": "Hello."})
session.context("anthropic")
sys.exit("opentelemetry" in sys.modules)
"""


def test_a_program_that_does_not_trace_loads_no_tracer():
    subprocess.run([sys.executable, "-c", UNTRACED], check=True)
