"""Every prefix through its real SDK client, against the loopback server."""

import asyncio
import copy
import json
import threading
from contextlib import aclosing

import pytest

import threadkeep as tk
from tests.models.driving import Driver, asking
from threadkeep._errors import ContextOverflowError, ModelError
from threadkeep._models.completion import BrokenStreamError
from threadkeep._models.model import Model
from threadkeep._models.runtime import SyncRuntime, iterate_sync
from threadkeep._providers.parts import Compaction
from threadkeep.testing import Fault, Reply, ToolCall

TEXT = "서울은 맑습니다. Let me check the rest."
RICH = Reply(
    TEXT,
    thinking="The user wants the weather.",
    calls=[ToolCall("weather", {"z": 1, "city": "서울"}, "c1"), ToolCall("clock", {}, "c2")],
)


def test_a_reply_is_kept_verbatim_streamed_or_not(serve, name, driver):
    server, model = serve([RICH, RICH]), Model(name)
    whole = driver.complete(model)
    *deltas, streamed = driver.stream(model)

    assert whole.record.value == server.requests[0].response
    assert (whole.text, whole.stop) == (TEXT, "wants_tools")
    assert whole.usage.input > 0 < whole.usage.output
    assert (streamed.stop, streamed.usage) == (whole.stop, whole.usage)
    assert "".join(d.text for d in deltas if d.kind == "text") == TEXT
    assert [list(c.input) for c in streamed.record.message.calls] == [["z", "city"], []]
    if model.format == "openai-chat":
        assert streamed.record.items[0]["tool_calls"] == whole.record.items[0]["tool_calls"]
    else:
        assert streamed.record.value == server.requests[1].response
        assert "".join(d.text for d in deltas if d.kind == "thinking") == RICH.thinking


def test_a_streamed_reply_can_be_replayed(serve, name, session):
    server, model = serve([Reply("One.", thinking="Hm."), "Two."], bind_thinking=True), Model(name)
    for _ in range(2):
        session.append({"role": "user", "content": "Count."})
        request = session.context(model.format, model=model.id).request
        before = copy.deepcopy(request)
        session.append(Driver().stream(model, request)[-1].record.value)
        assert request == before
    assert ("Hm." in json.dumps(server.requests[1].body)) == (model.format != "openai-chat")
    assert "input_transformations" not in server.requests[1].response


@pytest.mark.parametrize("stop", ["cut_off", "refused"])
def test_stops(serve, name, stop):
    serve(lambda _: Reply("Well", stop=stop))
    model = Model(name)
    assert Driver().complete(model).stop == Driver().stream(model)[-1].stop == stop


def test_malformed_arguments_never_look_valid(serve, name):
    serve([Reply(calls=[ToolCall("pay", '{"amount": 10')])])
    (call,) = Driver().stream(Model(name))[-1].record.message.calls
    assert call.input == {"_raw": '{"amount": 10'}


def test_the_sdk_retries_a_rate_limit(serve, name, driver):
    server = serve([Fault(status=429), "Done."])
    assert driver.stream(Model(name))[-1].text == "Done."
    assert len(server.requests) == 2


@pytest.mark.parametrize(("status", "remedy"), [(401, "Check"), (429, "Wait"), (500, "Try again")])
def test_a_lasting_failure_names_its_remedy(serve, name, driver, monkeypatch, status, remedy):
    server = serve(lambda _: Fault(status=status))
    model = impatient(name, monkeypatch)
    for call in (driver.complete, driver.stream):
        with pytest.raises(ModelError, match=f"answered {status}: A scripted.*{remedy}") as caught:
            call(model)
        assert (type(caught.value), caught.value.status) == (ModelError, status)
    assert len(server.requests) == 2


def impatient(name, monkeypatch):
    """A model whose clients do not retry."""
    import anthropic
    import openai

    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    prefix = name.partition(":")[0]
    if prefix == "converse":
        return Model(name)
    sync, native = {
        "anthropic": (anthropic.Anthropic, anthropic.AsyncAnthropic),
        "bedrock": (anthropic.AnthropicBedrock, anthropic.AsyncAnthropicBedrock),
    }.get(prefix, (openai.OpenAI, openai.AsyncOpenAI))
    return Model(name, client=sync(max_retries=0), async_client=native(max_retries=0))


@pytest.mark.parametrize("status", [None, 500])
def test_a_broken_stream_keeps_what_arrived(serve, name, driver, status):
    serve([Fault(status=status, break_stream_after=6, reply=TEXT * 3)])
    with pytest.raises(BrokenStreamError, match="broke off") as caught:
        driver.stream(Model(name))
    record = caught.value.record
    assert record.incomplete and record.outcome.stop is None
    assert record.message.text and (TEXT * 3).startswith(record.message.text)


def test_output_that_is_not_json(serve, name, driver, monkeypatch):
    serve([Fault(malformed=True), Fault(malformed=True), Fault(break_stream_after=0)])
    model = impatient(name, monkeypatch)
    for call in (driver.complete, driver.stream, driver.complete):
        with pytest.raises(ModelError, match=r"[Tt]ry again"):
            call(model)


@pytest.mark.parametrize("raw", [{}, {"error": {"message": "No capacity"}}, {"content": 3}])
def test_a_body_of_another_shape(serve, name, raw):
    serve([Reply(raw=raw)])
    with pytest.raises(ModelError, match=r"cannot be read|No capacity"):
        Driver().complete(Model(name))


def test_overflow(serve, name, driver):
    serve(window=5)
    model = Model(name)
    for call in (driver.complete, driver.stream):
        with pytest.raises(ContextOverflowError, match="too long"):
            call(model)


def test_counting(serve, name, driver):
    serve()
    model = Model(name)
    counted = driver.run(driver.rt.count_tokens(model, asking(model)))
    used = driver.complete(model).usage.input
    assert counted == (None if model.format == "openai-chat" else used)


def test_a_refused_count_is_none(serve, driver):
    server, model = serve(), Model("anthropic:claude-opus-5")
    assert driver.run(driver.rt.count_tokens(model, asking(model, " "))) is None
    assert server.requests[0].violations


def test_cancelling_returns_before_the_reply(serve, name):
    arrived, release = threading.Event(), threading.Event()

    def held(_):
        arrived.set()
        release.wait(30)
        return "Late."

    server, model, rt = serve(held), Model(name), Driver("async").rt

    async def cancel(call):
        arrived.clear()
        task = asyncio.ensure_future(call)
        assert await asyncio.to_thread(arrived.wait, 30)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel(rt.complete(model, asking(model))))
    asyncio.run(cancel(anext(rt.stream(model, asking(model)))))
    assert [request.response for request in server.requests] == [None, None]
    release.set()
    assert Driver("async").complete(model).text == "Late."


def test_concurrent_calls_and_leaving_a_stream_early(serve, name):
    serve(lambda _: TEXT)
    model, rt = Model(name), Driver("async").rt

    async def first():
        async with aclosing(rt.stream(model, asking(model))) as events:
            return (await anext(events)).text

    async def many():
        return await asyncio.gather(*(first() for _ in range(5)))

    assert asyncio.run(many()) == [TEXT[:8]] * 5


def test_sync_calls_work_inside_a_running_loop(serve):
    serve(lambda _: TEXT)
    model = Model("anthropic:claude-opus-5")

    async def inside():
        events = iterate_sync(SyncRuntime().stream(model, asking(model)))
        first = next(events)
        events.close()
        return first.text, Driver().complete(model).text

    assert asyncio.run(inside()) == (TEXT[:8], TEXT)


def test_compaction_on_demand(serve, name, driver):
    serve(["They asked about the weather.", "Go on."])
    edits = {"edits": [{"type": "clear_tool_uses_20250919"}]}
    model = Model(name, **({"context_management": edits} if name.startswith("anthropic") else {}))
    if model.format in ("converse", "openai-chat"):
        with pytest.raises(tk.InputError, match="no compaction"):
            driver.run(driver.rt.compact(model, asking(model)))
        return
    compacted = driver.run(driver.rt.compact(model, asking(model)))
    assert isinstance(compacted.record.message.parts[-1], Compaction)
    assert compacted.usage.input > 0
    request, key = asking(model), compacted.record.format.messages_key
    request[key] = compacted.record.items + request[key]
    assert driver.complete(model, request).text == "Go on."


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("anthropic:claude-opus-5", {"edits": [{"type": "compact_20260112"}]}),
        ("bedrock:anthropic.claude-opus-5", {"edits": [{"type": "compact_20260112"}]}),
        ("openai:gpt-5.6", [{"type": "compaction", "compact_threshold": 50_000}]),
    ],
)
def test_threshold_compaction_survives_streaming(serve, name, setting):
    server, model = serve([Reply("On we go.", compaction="So far: weather.")]), Model(name)
    completion = Driver().stream(model, asking(model) | {"context_management": setting})[-1]
    assert isinstance(completion.record.message.parts[0], Compaction)
    assert completion.record.value == server.requests[0].response
