"""Content that no format reads is refused, and all that a provider takes or makes is accepted."""

import re
from typing import Literal, get_args, get_origin

import botocore.session
import pytest
from anthropic.types import ContentBlockParam, beta
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, message_to_dict
from openai.types import beta as openai_beta
from openai.types import chat, responses
from pydantic_ai import messages as pydantic_ai
from typing_extensions import get_type_hints, is_typeddict

import threadkeep as tk
from tests.histories import FORMATS, assistant, response, user
from threadkeep._log.entries import Draft, Kind
from threadkeep._messages.record import Record
from threadkeep._providers.registry import ANTHROPIC, CHAT, CONVERSE, RESPONSES
from threadkeep._storage.codec import pack_plain
from threadkeep.testing import ScriptedModel

HI = {"type": "text", "text": "Hi"}
CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
VERCEL_CALL = {"type": "tool-call", "toolCallId": "c", "toolName": "f", "input": {}}
VERCEL_RESULT = {"type": "tool-result", "toolCallId": "c", "output": {"value": "42"}}
ASKED = pydantic_ai.ModelRequest([pydantic_ai.UserPromptPart("Hi")])
ANSWER = {"type": "tool_result", "tool_use_id": "c"}

REFUSED = [
    ({"role": "assistant", "parts": [HI]}, r"message\.parts holds content.*Vercel"),
    ({"id": "m", "role": "user", "parts": [HI]}, "Vercel"),
    ({**user("Hi"), "parts": [HI, {"type": "file", "url": "https://a.example/b"}]}, "Vercel"),
    ({**assistant("Hi"), "toolInvocations": [{"toolName": "f"}]}, "toolInvocations.*Vercel"),
    ({**user("Hi"), "experimental_attachments": [{"url": "https://a.example/b"}]}, "Vercel"),
    (assistant([HI, VERCEL_CALL]), r"content\[1\] is a 'tool-call' block.*Vercel"),
    ({"role": "tool", "content": [VERCEL_RESULT]}, "Vercel"),
    ({"role": "tool", "tool_call_id": "c", "content": [VERCEL_RESULT]}, "'tool-result'"),
    (user([{"type": "image", "image": "https://a.example/b.png"}]), "Vercel"),
    (assistant([{"type": "reasoning", "text": "Hm."}, HI]), "'reasoning' block"),
    (VERCEL_CALL, "'tool-call' and no role"),
    ({"role": "model", "content": "Hi"}, "Gemini"),
    ({"role": "assistant", "parts": ["Hi"]}, "Gemini"),
    (assistant([{"functionCall": {"name": "f"}}]), "Gemini"),
    (user([{"text": "See."}, {"inline_data": {"data": "AAAA"}}]), "Gemini"),
    (HumanMessage("Hi"), "LangChain"),
    (dumpd(AIMessage("Hi")), "LangChain"),
    (message_to_dict(AIMessage("Hi")), "LangChain"),
    (assistant([HI, {"type": "tool_call", "id": "c", "name": "f", "args": {}}]), "LangChain"),
    (user([{"type": "audio", "base64": "AAAA", "mime_type": "audio/wav"}]), "LangChain"),
    ({"type": "tool_call", "id": "c", "name": "f", "args": {}}, "LangChain"),
    (pydantic_ai.ModelMessagesTypeAdapter.dump_python([ASKED], mode="json")[0], "Pydantic AI"),
    ({**user("What is this?"), "images": ["AAAA"]}, r"message\.images.*Ollama"),
    ({**user("What is this?"), "images": [b"\x89PNG"]}, "Ollama"),
    ({**assistant("Hi"), "thinking": "Hm."}, "Ollama"),
    ({"role": "assistant", "contnet": "Hi"}, r"message\.contnet"),
    ({"role": "assistant", "Content": "Hi"}, r"message\.Content"),
    ({"role": "assistant", "conent": "Hi", "tool_calls": [CALL]}, r"message\.conent"),
    ({"role": "assistant", "utterance": "Hi"}, r"message\.utterance"),
    ({**user(""), "message": "Hi"}, r"message\.message"),
    ({**assistant("Hi"), "toolCalls": [CALL]}, r"message\.toolCalls"),
    ({"role": "tool", "tool_call_id": "c", "output": "42"}, r"message\.output"),
    (user([{**ANSWER, "output": "42"}]), r"content\[0\]\.output"),
    (user([{**ANSWER, "content": [{"type": "json", "json": 1}]}]), r"content\[0\]\.content\[0\]"),
    (assistant([{"type": "tool_use", "id": "c", "name": "f", "args": {"a": 1}}]), r"\[0\]\.args"),
    (
        {"role": "assistant", "tool_calls": [{**CALL, "function": {"name": "f", "args": "{}"}}]},
        r"tool_calls\[0\]\.function\.args",
    ),
    ({"type": "function_call", "call_id": "c", "name": "f", "input": "{}"}, r"message\.input"),
    (user([HI, {"type": "hologram"}]), "'hologram' block, which no format reads"),
    ({"role": "system", "content": [{"type": "rule", "rule": "Be brief."}]}, "'rule' block"),
    (assistant([{"type": "paragraph", "text": "Hi"}]), "'paragraph' block"),
    (assistant([{"content": "Hi"}]), "'content' block"),
    (assistant([{"type": "input_text", "text": "Hi"}, {"type": "hologram"}]), "'hologram'"),
    ({**user([{"type": "image", "source": {}}]), "refusal": None}, "no place here in openai-chat"),
    ({**assistant([{"type": "output_text", "text": "Hi"}]), "tool_calls": [CALL]}, "tool_calls"),
    ({"type": "note", "body": "Hi"}, "'note' and no role"),
    ({"type": "TextMessage", "id": "m", "source": "user", "content": "Hi"}, "'TextMessage'"),
]


@pytest.mark.parametrize(("message", "named"), REFUSED, ids=range(len(REFUSED)))
def test_what_no_format_reads_is_refused_by_every_way_in(session, message, named):
    seq = session.append(user("Hello."))
    agent = tk.Agent(ScriptedModel())
    for write in (
        session.append,
        lambda m: session.replace(seq, m),
        lambda m: agent.run(session, m),
    ):
        with pytest.raises(tk.InputError, match=named):
            write(message)
    with pytest.raises(tk.InputError, match=r"messages\[1\]"):
        session.append([user("Fine."), message])
    for format in FORMATS:
        with pytest.raises(tk.InputError):
            session.append(message, format=format)
    assert session.head == seq


def test_a_named_format_refuses_the_keys_of_another(session):
    with pytest.raises(tk.InputError, match="tool_calls holds content that anthropic does not"):
        session.append({**assistant("Hi"), "tool_calls": [CALL]}, format="anthropic")


@pytest.mark.parametrize(
    "message",
    [
        {**user("Hi"), "id": "m", "metadata": {"text": "draft"}, "mood": "fine"},
        {**user("Hi"), "parts": [HI]},
        {**assistant(""), "request_id": "r", "created_at": "2026-01-01", "images": []},
        {**assistant(None), "tool_calls": [CALL], "provider_specific_fields": {"a": "b"}},
        {**assistant(None), "audio": {"id": "audio_1"}},
        {"type": "hologram_call", "id": "hc_1", "query": "Hi"},
    ],
)
def test_facts_about_a_message_are_kept_with_it(session, message):
    session.append(message)
    assert session.messages() == [message]


@pytest.mark.parametrize(
    "message",
    [
        user([HI, {"type": "video_url", "video_url": {"url": "https://a.example/b.mp4"}}]),
        user([HI, {"type": "document_url", "document_url": "https://a.example/b.pdf"}]),
        assistant([{"type": "refusal", "refusal": "No."}]),
    ],
)
def test_a_block_of_chat_completions_goes_there_and_not_to_anthropic(session, message):
    session.append(message)
    assert session.context("openai-chat").request["messages"][-1] == message
    kind = message["content"][-1]["type"]
    assert f"'type': '{kind}'" not in repr(session.context("anthropic").request)


@pytest.mark.parametrize(
    ("format", "item", "stop"),
    [
        ("anthropic", assistant([{"type": "hologram", "text": "3D"}, HI]), "end_turn"),
        ("converse", assistant([{"hologram": {"text": "3D"}}, {"text": "Hi"}]), "end_turn"),
        ("openai-responses", {"type": "hologram_call", "id": "h", "what": "3D"}, "completed"),
    ],
)
def test_a_replys_unknown_block_round_trips_however_it_is_handed_back(store, format, item, stop):
    first, second = store.session("first"), store.session("second")
    first.append([user("Go."), response(format, [item], stop), user("More.")])
    second.append(first.messages())

    assert second.messages()[1] == item
    assert second.context(format).request == first.context(format).request
    assert "3D" in repr(second.context(format).request)


def test_what_a_reply_holds_beside_its_content_is_kept_and_named_as_lost(session):
    drawn = {**assistant("Here."), "images": [{"type": "image_url", "image_url": {"url": "u"}}]}
    session.append([user("Draw."), response("openai-chat", [drawn], "stop"), user("More."), drawn])

    assert session.messages()[1::2] == [drawn, drawn]
    assert [loss.seq for loss in session.messages("anthropic").lost] == [2, 4]
    assert "'images'" in str(session.context("openai-chat").explain())


def test_what_was_stored_before_it_was_refused_still_opens(session):
    stored = [
        Record(ANTHROPIC, user([HI, {"type": "hologram"}])),
        Record(CHAT, {"role": "assistant", "parts": [HI]}),
    ]
    drafts = [Draft(Kind.MESSAGE, pack_plain(record.body())) for record in stored]
    session._resources.append(session._log, drafts)

    assert session.messages() == [record.value for record in stored]
    for format in FORMATS:
        assert "'parts'" in str(session.context(format).explain())


def types_in(hint, key=None):
    """The values of "type" that an SDK's parameter allows, or that its member `key` does."""
    if get_origin(hint) is Literal:
        return set(get_args(hint))
    if is_typeddict(hint):
        return types_in(get_type_hints(hint).get(key or "type"))
    return {kind for member in get_args(hint) for kind in types_in(member, key)}


def members_of(shape):
    service = botocore.session.get_session().get_service_model("bedrock-runtime")
    return set(service.shape_for(shape).members)


def test_every_type_that_the_sdks_take_is_known():
    blocks = {
        ANTHROPIC: types_in(ContentBlockParam) | types_in(beta.BetaMessageParam, "content"),
        CHAT: types_in(chat.ChatCompletionMessageParam, "content"),
        CONVERSE: members_of("ContentBlock"),
        RESPONSES: types_in(responses.ResponseInputContentParam),
    }
    in_results = {
        ANTHROPIC: types_in(beta.BetaToolResultBlockParam, "content"),
        CONVERSE: members_of("ToolResultContentBlock"),
        RESPONSES: types_in(responses.ResponseFunctionCallOutputItemListParam),
    }
    for format, kinds in blocks.items():
        unpaired = {kind for kind in kinds if not re.search("_tool_(use|result)$", kind)}
        assert set() < unpaired <= {*format.read_blocks, *format.opaque_blocks}
    for format, kinds in in_results.items():
        assert set() < kinds <= {*format.read_blocks, *format.opaque_in_results}
    items = types_in(responses.ResponseInputItemParam | openai_beta.BetaResponseInputItemParam)
    assert items - set(RESPONSES.opaque_items) == {
        *("message", "reasoning", "compaction"),
        *("function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output"),
    }
