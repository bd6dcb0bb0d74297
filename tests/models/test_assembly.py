"""Stream shapes that the loopback server does not produce, and streams cut at every event."""

import pytest

from tests.models.driving import Driver
from threadkeep._errors import ContextOverflowError
from threadkeep._models.completion import BrokenStreamError
from threadkeep._models.model import Model
from threadkeep._plain import Refusal
from threadkeep._providers.registry import format_named
from threadkeep.testing import Fault, Reply, ScriptedModel, ToolCall


def assembled(format, events):
    assembler = format_named(format).assembler()
    for event in events:
        assembler.take(event)
    return assembler.whole()


def test_whatever_arrived_can_be_logged_and_sent_again(name, store):
    reply = Reply("Paying it now.", thinking="Pay the bill.", calls=[ToolCall("pay", {"won": 900})])
    for cut in range(1, 24):
        model = ScriptedModel([Fault(break_stream_after=cut, reply=reply), "Next."], name=name)
        with pytest.raises(BrokenStreamError) as caught:
            Driver().stream(model)
        session = store.session(f"cut-{cut}")
        session.append({"role": "user", "content": "Pay."})
        session.append(caught.value.record.value, incomplete=True)
        session.append({"role": "user", "content": "Again."})
        request = session.context(model.format, model=model.id).request
        assert Driver().complete(model, request).text == "Next."


def test_a_stream_that_ends_cleanly_but_early_is_broken(serve, driver):
    message = {"role": "assistant", "content": "Half a rep"}
    serve([Reply(raw={"choices": [{"message": message, "finish_reason": None}]})])
    with pytest.raises(BrokenStreamError, match="ended its stream early") as caught:
        driver.stream(Model("openai-chat:local"))
    assert caught.value.record.message.text == "Half a rep"


def test_an_overflow_reported_in_the_stream(serve):
    error = {"code": "context_length_exceeded", "message": "Too much."}
    serve([Reply(raw={"status": "failed", "output": [], "error": error})])
    with pytest.raises(ContextOverflowError):
        Driver().stream(Model("openai:gpt-5.6"))


def test_unknown_blocks_are_kept(serve):
    content = [{"type": "hologram", "depth": [1.5]}, {"type": "redacted_thinking", "data": "x"}]
    usage = {"input_tokens": 1, "output_tokens": 1}
    serve([Reply(raw={"content": content, "stop_reason": "end_turn", "usage": usage})])
    assert Driver().stream(Model("anthropic:claude-opus-5"))[-1].record.value["content"] == content


def test_an_unfinished_anthropic_call_leaves_the_content():
    call = {"type": "tool_use", "id": "t", "name": "pay", "input": {}}
    piece = {"type": "input_json_delta", "partial_json": '{"won'}
    events = [
        {"type": "content_block_start", "index": 0, "content_block": call},
        {"type": "content_block_delta", "index": 0, "delta": piece},
        {"type": "content_block_stop", "index": 0, "incomplete": True},
    ]
    response = assembled("anthropic", events)
    assert response["content"] == []
    assert response["incomplete_content"][0]["partial_json"] == '{"won'
    with pytest.raises(Refusal, match="out of order"):
        assembled("anthropic", events[1:])


def test_converse_citations_and_redacted_thinking():
    deltas = [
        (0, {"reasoningContent": {"redactedContent": b"\x00"}}),
        (0, {"reasoningContent": {"redactedContent": b"\xff"}}),
        (1, {"citation": {"title": "Manual"}}),
        (1, {"text": "So it says."}),
    ]
    events = [{"contentBlockDelta": {"contentBlockIndex": i, "delta": d}} for i, d in deltas]
    cited = {"content": [{"text": "So it says."}], "citations": [{"title": "Manual"}]}
    assert assembled("converse", events)["output"]["message"]["content"] == [
        {"reasoningContent": {"redactedContent": b"\x00\xff"}},
        {"citationsContent": cited},
    ]


@pytest.mark.parametrize("index", [{}, {"index": 0}])
def test_chat_calls_without_distinct_indexes(index):
    pieces = [
        {"id": "a", "function": {"name": "f", "arguments": "{"}},
        {"function": {"arguments": "}"}},
        {"id": "b", "function": {"name": "g", "arguments": "["}},
        {"function": {"arguments": "]"}},
    ]
    events = [{"choices": [{"delta": {"tool_calls": [piece | index]}}]} for piece in pieces]
    calls = assembled("openai-chat", events)["choices"][0]["message"]["tool_calls"]
    assert [(c["id"], c["function"]["arguments"]) for c in calls] == [("a", "{}"), ("b", "[]")]
