"""Every format to every other, with what is lost named; and one reading of stop reasons."""

import itertools

import pydantic
import pytest

import threadkeep as tk
from tests.histories import (
    FINISHED,
    FORMATS,
    PDF,
    TOOLS,
    assistant,
    b64,
    image_block,
    listed,
    pdf_block,
    png,
    reply,
    response,
    result,
    text_block,
    user,
)
from threadkeep._rules import violations

PAIRS = list(itertools.permutations(FORMATS, 2))
ANTHROPIC, CONVERSE, GEMINI, CHAT, RESPONSES = FORMATS


def conversation(format, thinking=None):
    return [
        user([text_block(format, "이 요금표 봐 주세요"), image_block(format), pdf_block(format)]),
        *reply(format, "Looking.", [("c1", {"q": "부산"}), ("c2", {"q": [1.5, None]})], thinking),
        result(format, "c1", "first result"),
        result(format, "c2", "second result"),
        *reply(format, "All done.", tag="2"),
        user([text_block(format, "Thanks.")]),
    ]


@pytest.mark.parametrize("format", FORMATS)
def test_its_own_format_is_detected_and_left_alone(session, format):
    given = conversation(format, "hmm")
    session.append(given)
    assert session.entries()[0].format == format
    assert session.messages() == given
    assert session.messages(format)[:-2] == given[:-2]
    assert not session.messages(format).lost


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_text_media_calls_and_results_are_carried(store, session, source, target):
    session.append(conversation(source))
    converted = session.messages(target)
    assert not converted.lost
    shown = repr(converted)
    for data in (png(), PDF):
        assert (repr(data) if target == CONVERSE else b64(data)) in shown
    words = ["요금표", "Looking.", "c1", "c2", "1.5", "first", "second", "All done.", "Thanks."]
    assert sorted(words, key=shown.index) == words

    # What it gives is the target's own: it reads as such, and the provider takes it.
    copy = store.session("copy")
    copy.append(converted, format=target)
    for either in (session, copy):
        assert violations(target, either.context(target, tools=TOOLS).request) == []
    assert (
        copy.messages(ANTHROPIC)[1]
        == reply(ANTHROPIC, "Looking.", [("c1", {"q": "부산"}), ("c2", {"q": [1.5, None]})])[0]
    )


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_thinking_stays_with_its_provider(session, source, target):
    session.append(conversation(source, "private thought"))
    converted = session.messages(target)
    assert [str(loss) for loss in converted.lost] == [
        "entry 2: thinking is private to its provider",
        *["entry 2: a thought signature is private to its provider"] * (source == GEMINI),
    ]
    for sent in (converted, session.context(target, tools=TOOLS).request):
        assert not any(
            secret in str(sent)
            for secret in ("private thought", "sig1", b64(b"sig1"), "rs_1", "fc_1")
        )


def _said(*blocks):
    return {"type": "message", **assistant([{"type": "output_text", "text": "kept"}, *blocks])}


KEPT = {"type": "text", "text": "kept"}
LOSSES = [
    (ANTHROPIC, assistant([{"type": "hologram"}, KEPT]), "'hologram' block"),
    (ANTHROPIC, assistant([{"type": "redacted_thinking", "data": "x"}, KEPT]), "thinking"),
    (ANTHROPIC, assistant([{"type": "compaction", "content": "x"}, KEPT]), "compaction"),
    (ANTHROPIC, assistant([{**KEPT, "citations": [{"type": "char_location"}]}]), "citations"),
    (
        ANTHROPIC,
        user([KEPT, {"type": "image", "source": {"type": "file", "file_id": "f"}}]),
        "image",
    ),
    (CONVERSE, assistant([{"text": "kept"}, {"hologram": {}}]), "'hologram' block"),
    (CONVERSE, user([{"guardContent": {"text": {"text": "kept"}}}]), "guardrail"),
    (
        CONVERSE,
        user([{"text": "kept"}, {"video": {"format": "mp4", "source": {"bytes": b"v"}}}]),
        "video",
    ),
    (CHAT, {**assistant("kept"), "annotations": [{"type": "url_citation"}]}, "citations"),
    (CHAT, {**assistant(None), "audio": {"id": "a", "transcript": "kept"}}, "spoken reply"),
    (CHAT, {**assistant("kept"), "name": "bot"}, "speaker"),
    (RESPONSES, _said({"type": "hologram"}), "'hologram' block"),
    (RESPONSES, _said({"type": "output_text", "text": "", "annotations": [{}]}), "citations"),
    (
        RESPONSES,
        response(RESPONSES, [{"type": "web_search_call"}, _said()], "completed"),
        "web_search",
    ),
    (
        RESPONSES,
        response(
            RESPONSES, [{"type": "compaction", "encrypted_content": "x"}, _said()], "completed"
        ),
        "compaction",
    ),
]


@pytest.mark.parametrize(
    ("source", "message", "loss"), LOSSES, ids=[f"{s}-{n}" for s, _, n in LOSSES]
)
def test_each_loss_is_named_and_the_words_go_on(session, source, message, loss):
    session.append(message)
    assert (session.entries()[0].format, session.entries()[0].data) == (source, message)
    assert not session.messages(source).lost
    takers = {source, GEMINI} if loss == "video" else {source}
    for target in set(FORMATS) - takers:
        converted = session.messages(target)
        [lost] = converted.lost
        assert lost.seq == 1
        assert loss in lost.what
        assert "kept" in str(converted)


@pytest.mark.parametrize(("source", "target"), [p for p in PAIRS if p[0] in (ANTHROPIC, CONVERSE)])
def test_a_failed_result_still_reads_as_failed_and_keeps_its_image(session, source, target):
    session.append(result(source, "c", "no seats", image=True, error=True))
    converted = session.messages(target)
    assert "error" in str(converted).lower()
    assert b64(png()) in str(converted) or repr(png()) in str(converted)
    assert bool(converted.lost) == (target in (CHAT, RESPONSES))


@pytest.mark.parametrize(
    "arguments", ['{"city": "Se', "[1]", '{"x": NaN}', '{"x": 1e999}', "[" * 5000]
)
def test_arguments_that_are_no_object_are_kept_and_reported(session, arguments):
    session.append({"type": "function_call", "call_id": "c", "name": "f", "arguments": arguments})
    assert session.messages(CHAT)[0]["tool_calls"][0]["function"]["arguments"] == arguments
    converted = session.messages(ANTHROPIC)
    assert list(converted[0]["content"][0]["input"]) == ["_raw"]
    assert "_raw" in converted.lost[0].what


def test_a_speaker_is_named_in_the_text_where_there_is_no_field(session):
    session.append({**user("hi"), "name": "Mina"})
    assert session.messages(ANTHROPIC) == [user("Mina: hi")]


@pytest.mark.parametrize(
    ("format", "said", "stop"),
    [
        *((format, said, "finished") for format, said in FINISHED.items()),
        (ANTHROPIC, "stop_sequence", "finished"),
        (ANTHROPIC, "max_tokens", "cut_off"),
        (ANTHROPIC, "refusal", "refused"),
        (ANTHROPIC, "model_context_window_exceeded", "overflowed"),
        (ANTHROPIC, "pause_turn", "paused"),
        (CONVERSE, "max_tokens", "cut_off"),
        (CONVERSE, "guardrail_intervened", "refused"),
        (CONVERSE, "content_filtered", "refused"),
        (CONVERSE, "model_context_window_exceeded", "overflowed"),
        (CHAT, "length", "cut_off"),
        (CHAT, "content_filter", "refused"),
        (RESPONSES, "max_output_tokens", "cut_off"),
        (RESPONSES, "content_filter", "refused"),
    ],
)
def test_stop_reasons_read_alike(session, format, said, stop):
    session.append(response(format, reply(format, "text"), said))
    session.append(response(format, reply(format, calls=[("c", {})]), said))
    plain, calling = session.entries()
    assert (plain.stop, plain.usage, plain.incomplete) == (stop, tk.Usage(100, 7), False)
    # Calls in a reply that was cut off or refused must not look ready to run.
    assert calling.stop == ("wants_tools" if stop == "finished" else stop)


def test_openai_says_refused_and_overflowed_in_other_places(session):
    refusal = {"type": "message", **assistant([{"type": "refusal", "refusal": "No."}])}
    session.append(response(CHAT, [{**assistant(None), "refusal": "No."}], "stop"))
    session.append(response(RESPONSES, [refusal], "completed"))
    session.append({"output": [], "status": "failed", "error": {"code": "context_length_exceeded"}})
    assert [entry.stop for entry in session.entries()] == ["refused", "refused", "overflowed"]


@pytest.mark.parametrize(("source", "target"), [*PAIRS, *((f, f) for f in FORMATS)])
def test_a_broken_stream_is_kept_and_never_spoils_a_request(session, source, target):
    partial = reply(source, "Let me ch", [("c", {})], "hm")
    session.append(user("hi"))
    session.append(response(source, partial, "in_progress" if source == RESPONSES else None))
    session.append(reply(source, "Once mo", [("d", {})], tag="2"), incomplete=True)
    assert {entry.incomplete for entry in session.entries(2)} == {True}
    assert session.messages()[1 : 1 + len(partial)] == partial
    assert violations(target, session.context(target, tools=TOOLS).request) == []
    session.append(user("Are you there?"))
    request = session.context(target, tools=TOOLS).request
    assert violations(target, request) == []
    assert "Are you there?" in str(listed(request)[-1])


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (reply(ANTHROPIC, "hi")[0]["content"], "'text' block, which is only a part"),
        (reply(ANTHROPIC, calls=[("c", {})])[0]["content"], "'tool_use' block"),
        (reply(CHAT, calls=[("c", {})])[0]["tool_calls"], "'function' block"),
        ({"type": "error", "error": {"message": "Overloaded"}}, "no provider's message"),
        ({"type": "human", "id": "1", "content": "hi"}, "no provider's message"),
    ],
)
def test_what_only_looks_like_an_item_is_refused(session, mistake, cause):
    with pytest.raises(tk.InputError, match=cause):
        session.append(mistake)


def test_a_callers_own_model_keeps_its_defaults(session):
    class Question(pydantic.BaseModel):
        role: str = "user"
        content: str
        tries: int = 0
        name: str | None = None

    session.append(Question(content="hi"))
    assert session.messages() == [{"role": "user", "content": "hi", "tries": 0}]


def test_a_system_prompt_that_no_format_reads_is_refused(session):
    session.append({"role": "user", "content": "Hi"})
    with pytest.raises(tk.InputError, match="system"):
        session.context("anthropic", system=[{"type": "system-text", "value": "Be brief."}])
    assert session.head == 1
