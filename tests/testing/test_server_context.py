"""Bound thinking, the prompt cache, context editing and compaction, through the real SDKs."""

import anthropic
import boto3
import openai
import pytest

from threadkeep.testing import Reply

BOUND = "bound to a different conversation"
EDITING, THRESHOLD = "context-management-2025-06-27", "compact-2026-01-12"
ON_DEMAND = "compact-2026-09-04"
MARK = {"type": "ephemeral"}


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def text(value, marker=None):
    return {"type": "text", "text": value, "cache_control": marker}


def ask(messages, *, client=anthropic.Anthropic, stream=False, **keys):
    request = {"model": "claude-opus-5-5", "max_tokens": 9, "messages": messages, **keys}
    with client(max_retries=0) as sdk:
        if not stream:
            return sdk.beta.messages.create(**request)
        with sdk.beta.messages.stream(**request) as events:
            return events.get_final_message()


def thoughtful(_):
    return Reply("answer", thinking="thought")


def converse(turns, history=(), **keys):
    """A history of so many more turns, ending in a new question."""
    history = list(history) or [user("q")]
    for _ in range(turns):
        history += [assistant(ask(history, **keys).to_dict()["content"]), user("more")]
    return history


def without_thinking(history, *turns):
    return [
        assistant(message["content"][1:]) if index % 2 and index // 2 in turns else message
        for index, message in enumerate(history)
    ]


def test_thinking_may_go_from_either_end_but_leave_no_gap(serve):
    serve(thoughtful)
    history = converse(3)
    for turns in [(), (0,), (0, 1), (2,), (0, 2), (0, 1, 2)]:
        assert ask(without_thinking(history, *turns)).stop_reason == "end_turn"
    with pytest.raises(anthropic.BadRequestError, match=rf"messages\.5\.content\.0.*{BOUND}"):
        ask(without_thinking(history, 1))


def test_removed_thinking_cannot_be_restored(serve):
    serve(thoughtful)
    whole = converse(1)
    later = converse(1, without_thinking(whole, 0))
    with pytest.raises(anthropic.BadRequestError, match=BOUND):
        ask(whole + later[len(whole) :])


def test_thinking_is_bound_to_its_prefix_across_servers(serve):
    serve(thoughtful)
    tools = [{"name": name, "input_schema": {"type": "object"}} for name in "fg"]
    history = converse(2, system="s", tools=tools)
    serve()
    ask([user([text("q", MARK)]), *history[1:]], system=[text("s")], tools=tools[::-1])
    for messages, system, sent in [
        (history[2:], "s", tools),
        (history, "t", tools),
        (history, "s", tools[:1]),
    ]:
        with pytest.raises(anthropic.BadRequestError, match=BOUND):
            ask(messages, system=system, tools=sent)


@pytest.mark.parametrize(
    ("model", "bind", "refused"),
    [
        ("claude-opus-5", None, False),
        ("claude-opus-5", True, True),
        ("claude-fable-5-2", False, False),
    ],
)
def test_who_enforces_binding(serve, model, bind, refused):
    server = serve(thoughtful, bind_thinking=bind)
    trimmed = converse(2, model=model)[2:]
    try:
        ask(trimmed, model=model)
    except anthropic.BadRequestError as error:
        assert refused and BOUND in str(error)
    assert bool(server.requests[-1].violations) == refused


def test_dropping_and_editing_thinking(serve):
    serve(thoughtful)
    history = converse(1)
    [dropped] = ask(history, model="claude-opus-5").input_transformations
    assert dropped.reason == "model_binding_mismatch"
    thinking = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    betas = ["thinking-binding-controls-2026-08-01"]
    [dropped] = ask(history, system="new", thinking=thinking, betas=betas).input_transformations
    assert (dropped.path, dropped.reason) == ("messages.1.content.0", "prefix_binding_mismatch")
    history[1]["content"][0]["thinking"] = "edited"
    with pytest.raises(anthropic.BadRequestError, match="cannot be modified"):
        ask(history)


def test_openai_reasoning(serve):
    serve(thoughtful)
    create = openai.OpenAI().responses.create
    output = create(model="gpt-5", input="q").output
    assert not create(model="gpt-5", input=[user("q"), *output, user("x")]).input_transformations
    moved = create(model="gpt-5", input=[user("other"), *output, user("x")])
    assert moved.input_transformations[0].reason == "prefix_mismatch"
    with pytest.raises(openai.BadRequestError, match="required reasoning item"):
        create(model="gpt-5", input=[user("q"), output[1], user("x")])


def cached(messages, **keys):
    usage = ask(messages, **keys).usage
    return usage.cache_read_input_tokens, usage.cache_creation_input_tokens, usage.input_tokens


def test_the_cache_is_written_at_markers_and_expires(serve):
    now = [0]
    serve(count_tokens=len, clock=lambda: now[0])
    request = [user([text("a" * 600, MARK), text("tail")])]
    assert cached([user([text("a" * 511, MARK)])]) == (0, 0, 511)
    assert cached(request) == (0, 600, 4)
    for now[0] in (299, 598):
        assert cached(request) == (600, 0, 4)
    assert cached([user("a" * 600)]) == (0, 0, 600)
    assert cached(request, thinking={"type": "adaptive"}) == (0, 600, 4)
    assert cached(request, model="claude-haiku-4-5") == (0, 0, 604)
    now[0] = 900
    assert cached(request) == (0, 600, 4)


def test_writes_are_split_by_ttl(serve):
    serve(count_tokens=len)
    system = [text("s" * 600, {**MARK, "ttl": "1h"})]
    split = ask([user("q" * 10)], system=system, cache_control=MARK).usage.cache_creation
    assert (split.ephemeral_1h_input_tokens, split.ephemeral_5m_input_tokens) == (600, 10)
    with pytest.raises(anthropic.BadRequestError, match="only on blocks"):
        ask([user("q")], cache_control=MARK, client=anthropic.AnthropicBedrock)


@pytest.mark.parametrize(("added", "read"), [(19, 600), (20, 0)])
def test_lookback(serve, added, read):
    serve(count_tokens=len)
    ask([user([text("a" * 600, MARK)])])
    assert cached([user([text("a" * 600), *[text("b")] * (added - 1), text("c", MARK)])])[0] == read


def tool_round(ids, size=1, marker=None):
    uses = [{"type": "tool_use", "id": id, "name": "f", "input": {"k": 1}} for id in ids]
    results = [{"type": "tool_result", "tool_use_id": id, "content": "r" * size} for id in ids]
    results[-1]["cache_control"] = marker
    return [assistant(uses), user(results)]


@pytest.mark.parametrize(
    ("client", "read"), [(anthropic.Anthropic, 600), (anthropic.AnthropicBedrock, 0)]
)
def test_only_the_direct_api_counts_a_run_of_tool_blocks_once(serve, client, read):
    serve(count_tokens=len)
    ask([user([text("a" * 600, MARK)])], client=client)
    assert cached([user("a" * 600), *tool_round("abcdefghijkl", 1, MARK)], client=client)[0] == read


def test_converse_cache_points(serve):
    serve(count_tokens=len)
    client = boto3.Session().client("bedrock-runtime")
    messages = [user([{"text": "a" * 600}, {"cachePoint": {"type": "default"}}, {"text": "tail"}])]
    first, second = (
        client.converse(modelId="anthropic.claude-opus-5", messages=messages)["usage"] for _ in "12"
    )
    assert (first["cacheWriteInputTokens"], second["cacheReadInputTokens"]) == (600, 600)
    assert (second["inputTokens"], second["totalTokens"]) == (4, 606)


def test_openai_caching(serve):
    serve(count_tokens=len)
    create = openai.OpenAI().chat.completions.create

    def use(model, *contents, **keys):
        usage = create(model=model, messages=[user(c) for c in contents], **keys).usage
        return (
            usage.prompt_tokens_details.cached_tokens,
            usage.prompt_tokens_details.cache_write_tokens,
        )

    long = "a" * 1200
    assert [use("gpt-5", long, tail) for tail in "xy"] == [(0, 0), (1152, 0)]
    assert [use("gpt-5", "short") for _ in "12"] == [(0, 0), (0, 0)]
    assert [use("gpt-5.6", long, *tail) for tail in ("x", "xy", "z")] == [
        (0, 1201),
        (1201, 1),
        (0, 1201),
    ]
    marked = [{"type": "text", "text": long, "prompt_cache_breakpoint": {"mode": "explicit"}}]
    explicit = {"prompt_cache_options": {"mode": "explicit"}}
    assert [use("gpt-5.6", marked, tail, **explicit) for tail in "pq"] == [(0, 1200), (1200, 0)]


@pytest.mark.parametrize("client", [anthropic.Anthropic, anthropic.AnthropicBedrock])
@pytest.mark.parametrize(
    ("beta", "keys"),
    [
        (EDITING, {"context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]}}),
        (THRESHOLD, {"context_management": {"edits": [{"type": "compact_20260112"}]}}),
        (ON_DEMAND, {"compaction": {"type": "summarize"}}),
    ],
)
def test_each_reduction_needs_its_own_beta(serve, client, beta, keys):
    serve()
    others = sorted({EDITING, THRESHOLD, ON_DEMAND} - {beta})
    with pytest.raises(anthropic.BadRequestError, match=f"needs the beta {beta}"):
        ask([user("q")], client=client, betas=others, **keys)
    assert ask([user("q")], client=client, betas=[beta], **keys).content


def test_clearing_tool_uses_brings_a_prompt_under_the_window(serve):
    serve(count_tokens=len, window=1500)
    history = [user("q"), *(message for id in "abc" for message in tool_round(id, 1000))]
    edit = {
        "type": "clear_tool_uses_20250919",
        "trigger": {"type": "tool_uses", "value": 2},
        "keep": {"type": "tool_uses", "value": 1},
    }
    message = ask(history, betas=[EDITING], context_management={"edits": [edit]}, stream=True)
    [applied] = message.context_management.applied_edits
    assert (applied.cleared_tool_uses, applied.cleared_input_tokens) == (2, 1982)
    for change in [
        {"exclude_tools": ["f"]},
        {"clear_at_least": {"type": "input_tokens", "value": 2000}},
        {"trigger": {"type": "input_tokens", "value": 5000}},
    ]:
        with pytest.raises(anthropic.BadRequestError, match="too long"):
            ask(history, betas=[EDITING], context_management={"edits": [edit | change]})


def test_clearing_thinking_does_not_upset_its_binding(serve):
    serve(thoughtful)
    edit = {"type": "clear_thinking_20251015", "keep": {"type": "thinking_turns", "value": 1}}
    keys = {"betas": [EDITING], "context_management": {"edits": [edit]}}
    [applied] = ask(converse(3, **keys), **keys).context_management.applied_edits
    assert applied.cleared_thinking_turns == 2


@pytest.mark.parametrize("stream", [False, True])
def test_threshold_compaction(serve, stream):
    serve(thoughtful, count_tokens=len)
    edit = {"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 50_000}}
    keys = {"betas": [THRESHOLD], "context_management": {"edits": [edit]}, "stream": stream}
    question = user("q" * 50_001)
    message = ask([question], **keys)
    assert [block.type for block in message.content] == ["compaction", "thinking", "text"]
    summarising, answering = message.usage.iterations
    assert summarising.input_tokens == 50_001
    assert answering.input_tokens == message.usage.input_tokens < 100
    rest = [assistant(message.content), user("more")]
    assert ask([question, *rest], **keys).usage.input_tokens < 100
    assert ask(rest, **keys).content[0].type == "thinking"
    edit["pause_after_compaction"] = True
    paused = ask([question], **keys)
    assert (paused.stop_reason, len(paused.content)) == ("compaction", 1)


def test_on_demand_compaction_keeps_the_thinking_of_a_tail_that_follows_directly(serve):
    serve([*[thoughtful(None)] * 3, "The summary.", "Go on.", ""])
    history = converse(3)
    keys = {"betas": [ON_DEMAND], "compaction": {"type": "summarize"}}
    [block] = ask(history[:2], **keys).content
    assert block.content == "The summary." and block.signature
    with pytest.raises(anthropic.BadRequestError, match=BOUND):
        ask([assistant([block]), *history[4:]], betas=[ON_DEMAND])
    assert ask([assistant([block]), *history[2:]], betas=[ON_DEMAND]).content[0].text == "Go on."
    assert ask(history, **keys).content == []


def test_openai_compaction(serve):
    serve(["summary", "a", "b", Reply("c", compaction="now"), "summary"], count_tokens=len)
    api = openai.OpenAI().responses
    history = [user("q"), assistant("a" * 2000)]
    output = api.compact(model="gpt-5", input=history).output
    assert [item.type for item in output] == ["message", "compaction"]
    replayed = [item.to_dict(warnings=False) for item in output]
    keys = {"context_management": [{"type": "compaction", "compact_threshold": 1000}]}
    for given, more, kinds in [
        ([*replayed, user("more")], keys, ["message"]),
        (history, keys, ["compaction", "message"]),
        ("short", keys, ["compaction", "message"]),
        ([*history, {"type": "compaction_trigger"}], {}, ["compaction"]),
    ]:
        assert [i.type for i in api.create(model="gpt-5", input=given, **more).output] == kinds
