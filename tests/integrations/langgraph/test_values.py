"""What a graph's state may hold, and that it comes back exactly."""

import collections
import dataclasses
import datetime as dt
import decimal
import enum
import ipaddress
import pathlib
import re
import uuid
import zoneinfo
from typing import Any, NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core import messages
from langchain_core.documents import Document
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    ChatMessage,
    FunctionMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from langgraph.types import Command, Interrupt, Send
from pydantic import BaseModel, Field, SecretStr

import threadkeep as tk
from tests.integrations.langgraph.graphs import chat, config, say
from threadkeep._messages.framework_metadata import restore, subtract
from threadkeep.integrations.langgraph import ThreadkeepSaver
from threadkeep.integrations.langgraph._messages import record_of, role_of
from threadkeep.integrations.langgraph._values import Values

PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAA"
    "DUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


class Size(enum.StrEnum):
    LARGE = "large"


class Point(NamedTuple):
    x: int


@dataclasses.dataclass(frozen=True)
class Line:
    size: Size
    at: Point


class Order(BaseModel):
    lines: list[Line]
    note: str = Field("", alias="Note")


ORDER = Order(lines=[Line(Size.LARGE, Point(1))], Note="rush")
VALUES = [
    ORDER,
    AIMessageChunk("partial"),
    {"@": [0, b"looks like a link"], 1: (2, {3}), (4, 5): frozenset("a")},
    ["\ud800", 2**80, b"\0", float("inf"), bytearray(b"x"), 1j, "long " * 9000],
    [dt.datetime(2026, 3, 1, tzinfo=zoneinfo.ZoneInfo("Asia/Seoul")), dt.timedelta(1), dt.UTC],
    [decimal.Decimal("1.10"), uuid.UUID(int=1), pathlib.Path("a/b"), re.compile("a+", re.I)],
    [ipaddress.ip_network("10.0.0.0/8"), collections.deque([1], 3), SecretStr("hush")],
    [Send("n", {"m": HumanMessage("hi")}), Interrupt("?", id="i"), Command(update={"a": 1})],
    [Document("text", metadata={"page": 1}), tuple(range(2000)), [{"n": n} for n in range(900)]],
]
MESSAGES = [
    SystemMessage([{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]),
    HumanMessage("lone \ud800 surrogate", name="Kim Mina", mood="extra field"),
    HumanMessage(["look", {"type": "image", "base64": PNG, "mime_type": "image/png"}]),
    HumanMessage([{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}]),
    HumanMessage([{"type": "never_heard_of", "x": 1}, {"no": "type"}, {"type": "text"}]),
    HumanMessage([]),
    HumanMessage([{"type": "tool_use", "id": "x", "name": "n", "input": {}}]),
    AIMessage(
        "",
        tool_calls=[{"name": "f", "args": {"$": 0, "when": dt.date(2026, 1, 1)}, "id": None}],
        additional_kwargs={"parsed": ORDER},
    ),
    AIMessage("", invalid_tool_calls=[{"name": "f", "args": "{cut", "id": "c1", "error": "bad"}]),
    ToolMessage("boom", tool_call_id="c1", status="error", artifact={"rows": (1, 2)}),
    ToolMessage([{"type": "image", "url": "https://example.com/a.png"}], tool_call_id="c2"),
    ChatMessage("odd role", role="critic"),
    FunctionMessage("42", name="f"),
]


def saved(store, state, **options):
    chat(ThreadkeepSaver(store, allow=[Order]), lambda s: None, value=Any).invoke(state, config())
    return chat(ThreadkeepSaver(store, **options), value=Any).get_state(config()).values


@pytest.mark.parametrize("value", VALUES, ids=range(len(VALUES)))
def test_values_come_back_as_they_were(store, value):
    loaded = saved(store, {"value": value}, allow=[Order])["value"]
    assert loaded == value
    assert ascii(loaded) == ascii(value)


def test_messages_come_back_exactly_and_make_valid_requests(store):
    from threadkeep._rules import violations

    messages = [m.model_copy(update={"id": str(n)}) for n, m in enumerate(MESSAGES)]
    assert saved(store, {"messages": messages}, allow=[Order])["messages"] == messages
    for format in ("anthropic", "converse", "gemini", "openai-chat", "openai-responses"):
        request = store.session("t").context(format).request
        assert violations(format, request) == []
        assert str(request).count("png") >= 2


def test_an_array_in_a_message_is_not_taken_for_an_edit(store):
    graph = chat(ThreadkeepSaver(store))
    result = ToolMessage("rows", tool_call_id="c", artifact=np.arange(6.0).reshape(2, 3))
    for message in (result, HumanMessage("more")):
        state = graph.invoke({"messages": [message]}, config())
    assert state["messages"][0].artifact.tolist() == [[0, 1, 2], [3, 4, 5]]
    assert {entry.kind for entry in store.session("t").entries()} == {"message"}


def test_a_type_off_the_list_is_neither_stored_nor_loaded(store):
    graph = chat(ThreadkeepSaver(store), value=Any)
    with pytest.raises(tk.InputError, match=r"value\[0\] is a .*Order.*allow=\[Order\]"):
        graph.invoke({**say("hi"), "value": [ORDER]}, config("other"))
    with pytest.raises(tk.InputError, match=r"Order, which is not on the allow-list"):
        saved(store, {"value": ORDER})
    with pytest.raises(tk.InputError, match="the classes themselves"):
        ThreadkeepSaver(store, allow=["app.Order"])


def test_strict_mode_allows_the_schemas_types(store):
    saved(store, {"value": ORDER}, allow=[Order])
    saver = ThreadkeepSaver(store).with_allowlist({(Order.__module__, "Order")})
    assert saver.get(config())["channel_values"]["value"] == ORDER


def test_a_value_that_contains_itself_is_refused(store):
    loop = []
    loop.append(loop)
    with pytest.raises(tk.InputError, match="contains itself"):
        saved(store, {"value": loop})


words = st.sampled_from(["$", "arguments", "data", '{"$": 1}', "some longer text", PNG])
trees = st.recursive(
    words | st.booleans() | st.integers(0, 2) | st.binary(max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
)


@given(trees, st.dictionaries(words, trees))
def test_any_original_is_restored_from_its_residue(original, value):
    for whole in (original, [original, value]):
        assert repr(restore(subtract(whole, value), value)) == repr(whole)


@pytest.mark.parametrize(
    "content",
    [
        "",
        [],
        [{"text": "Converse"}, {"cachePoint": {"type": "default"}}],
        [{"type": "text", "text": "Anthropic", "cache_control": {"type": "ephemeral"}}],
        [{"type": "input_text", "text": "Responses"}],
    ],
)
def test_a_messages_role_is_known_without_reading_its_record(content):
    for message in (
        *(kind(content) for kind in (messages.HumanMessage, messages.SystemMessage)),
        *(kind(content) for kind in (messages.AIMessage, messages.AIMessageChunk)),
        *(messages.ChatMessage(content, role=role) for role in ("assistant", "developer", "x")),
        messages.ToolMessage(content, tool_call_id="1"),
    ):
        assert role_of(message) == record_of(message, Values()).message.role, message
