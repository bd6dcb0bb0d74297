import asyncio
import json

import pytest
from opentelemetry import trace

from tests.models.driving import CAPTURE, Driver, asking
from threadkeep._errors import ModelError
from threadkeep._models.model import Model
from threadkeep._models.tracing import agent_span, tool_span
from threadkeep.testing import Fault, ScriptedModel


def test_a_call_has_a_span_with_content_only_if_asked(serve, name, driver, spans, monkeypatch):
    serve(lambda _: "Sunny.")
    model = Model(name)
    usage = driver.complete(model).usage
    monkeypatch.setenv(CAPTURE, "true")
    driver.stream(model)
    quiet, full = spans()
    assert (quiet.name, quiet.kind) == (f"chat {model.id}", trace.SpanKind.CLIENT)
    assert quiet.attributes["gen_ai.usage.input_tokens"] == usage.input
    for content in ("Be brief", "weather", "Sunny"):
        assert content not in quiet.to_json() and content in full.to_json()
    (reply,) = json.loads(full.attributes["gen_ai.output.messages"])
    assert reply["parts"] == [{"type": "text", "content": "Sunny."}]


def test_a_failure_is_marked_without_its_text(spans):
    with pytest.raises(ModelError):
        Driver().complete(ScriptedModel([Fault(status=500)]))
    (span,) = spans()
    assert span.attributes["error.type"] == "ModelError" and not span.status.is_ok
    assert "fault" not in span.to_json()


def test_spans_nest_across_a_generators_steps(driver, spans, caplog):
    model = ScriptedModel(["A reply in several pieces."])

    async def turn():
        async for event in driver.rt.stream(model, asking(model)):
            yield event
        with tool_span("pay", "call-1"):
            pass

    async def run():
        with agent_span("clerk", "trip-42") as span:
            async for event in span.over(turn()):
                yield event

    async def consume():
        events = run()
        # Each step gets a task, and so a context, of its own.
        step = asyncio.ensure_future if driver.run is asyncio.run else lambda call: call
        while await step(anext(events, None)):
            assert trace.get_current_span() is trace.INVALID_SPAN

    driver.run(consume())
    chat, tool, agent = spans()
    assert (tool.name, agent.name) == ("execute_tool pay", "invoke_agent clerk")
    assert chat.parent.span_id == tool.parent.span_id == agent.context.span_id
    assert not caplog.records
