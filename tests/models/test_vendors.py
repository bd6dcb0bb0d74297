"""Other vendors behind OpenAI's two APIs, through the real SDK."""

import contextlib
import json

import openai
import pytest

import threadkeep as tk
from threadkeep._providers.errors import is_overflow
from threadkeep._rules import violations
from threadkeep.testing import LoopbackServer, Reply, ToolCall

HI = {"role": "user", "content": "Hi"}
CHAT, RESPONSES = "openai-chat", "openai-responses"


@pytest.fixture
def chat():
    with tk.open(":memory:") as store:
        yield store.session("chat")


@contextlib.contextmanager
def serving(*script):
    with (
        LoopbackServer(list(script) or None) as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="key", max_retries=0) as client,
    ):
        yield server, client


def sent(chat, model, format=CHAT, **options):
    """The body of the next request, which the server has accepted."""
    with serving() as (server, client):
        resource = client.chat.completions if format == CHAT else client.responses
        resource.create(model=model, **chat.context(format, model=model, **options).request)
        return server.requests[0].body


def call(id="a", arguments="{}", **more):
    return {
        "id": id,
        "type": "function",
        "function": {"name": "look", "arguments": arguments},
        **more,
    }


def reply(*calls, **more):
    said = {"content": None, "tool_calls": list(calls)} if calls else {"content": "Done."}
    return {"role": "assistant", **said, **more}


def response(model, message, finish="stop"):
    return {"model": model, "choices": [{"index": 0, "message": message, "finish_reason": finish}]}


def result(id="a"):
    return {"role": "tool", "tool_call_id": id, "content": "Found."}


def chunks(*deltas, finish="stop"):
    choices = [{"index": 0, "delta": delta} for delta in deltas]
    choices[-1]["finish_reason"] = finish
    return [{"object": "chat.completion.chunk", "choices": [choice]} for choice in choices]


def look() -> str:
    """Look around."""
    return "A long row of seats. " * 60


@pytest.mark.parametrize("model", ["deepseek-reasoner", "kimi-k2.5", "glm-5.2"])
def test_reasoning_outlasts_a_reduction_in_mid_turn(chat, model):
    steps = [Reply(calls=[ToolCall("look")], thinking=f"Step {n}.") for n in range(12)]
    with serving(*steps, "Done.") as (server, client):
        chat.append(HI)
        for _ in range(13):
            request = chat.context(CHAT, model=model, policy=tk.Policy(budget=1500)).request
            answer = client.chat.completions.create(model=model, **request)
            chat.append(answer)
            for one in answer.choices[0].message.tool_calls or ():
                chat.append({**result(one.id), "content": look()})
    last = server.requests[-1].body["messages"]
    assert sum(m["content"] == look() for m in last) < 12
    thoughts = [m.get("reasoning_content") for m in last if m.get("tool_calls")]
    assert all(thoughts)
    assert thoughts[-1] == "Step 11."


def test_deepseek_keeps_its_reasoning_when_the_system_prompt_changes(chat):
    chat.append([HI, reply(call(), reasoning_content="Hm."), result(), reply(), HI])
    for system in ("One.", "Two."):
        assert sent(chat, "deepseek-reasoner", system=system)["messages"][2]["reasoning_content"]


@pytest.mark.parametrize(
    "model", ["gpt-5.6", "mistral-large-latest", "glm-5.2", "deepseek-v4-flash"]
)
@pytest.mark.parametrize("whole", [True, False])
def test_reasoning_never_goes_to_another_vendor(chat, model, whole):
    chat.append(HI)
    if not whole:  # a bare message does not name its model, but the request before it did
        chat.context(CHAT, model="kimi-k2.5")
    said = reply(call(), reasoning_content="Private.")
    chat.append([response("kimi-k2.5", said) if whole else said, result()])
    assert "Private." not in json.dumps(sent(chat, model))


def test_only_gemini_gets_signatures_and_it_always_does(chat):
    signed = {"google": {"thought_signature": "c2ln"}}
    chat.append([HI, reply(call(extra_content=signed)), result(), reply(call("b")), result("b")])
    first, second = (m["tool_calls"][0] for m in sent(chat, "gemini-3-pro")["messages"][1::2])
    assert first["extra_content"] == signed != second["extra_content"]
    assert "extra_content" not in json.dumps(sent(chat, "gpt-5.6"))


def test_mistrals_streamed_thinking_goes_back_to_it_alone(chat):
    def thought(text):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}

    deltas = ["", [thought("Let me ")], [thought("see.")], "It is ", "four."]
    chat.append(HI)
    chat.append(chunks(*({"content": delta} for delta in deltas)))
    chat.append(HI)
    whole = [thought("Let me see."), {"type": "text", "text": "It is four."}]
    assert sent(chat, "magistral-medium-latest")["messages"][1]["content"] == whole
    assert "Let me" not in json.dumps(sent(chat, "gpt-4.1"))


def test_a_gateways_streamed_reasoning_is_joined_with_its_signature(chat):
    pieces = [{"text": "Let me "}, {"text": "see."}, {"signature": "c2ln"}]
    kind = {"type": "reasoning.text", "index": 0}
    chat.append(chunks(*({"reasoning_details": [kind | p]} for p in pieces), {"content": "Four."}))
    joined = kind | {"text": "Let me see.", "signature": "c2ln"}
    assert chat.messages()[0]["reasoning_details"] == [joined]


def test_snowflakes_blank_fields_are_no_call_and_no_break(chat):
    blank = reply(function_call={"name": "", "arguments": ""}, refusal="", tool_calls=None)
    stream = chunks({"content": "Do"}, {"content": "ne."}, finish=None)
    with pytest.raises(tk.InputError, match="stop before the end"):
        chat.append(stream)
    usage = {"prompt_tokens": 9, "completion_tokens": 2}
    chat.append([HI, response("llama3.1-8b", blank, ""), HI])
    chat.append([*stream, {"object": "chat.completion.chunk", "choices": [], "usage": usage}])
    assert sent(chat, "llama3.1-8b")["messages"] == [HI, reply(), HI, reply()]


def test_deepseeks_responses_keep_their_reasoning_and_calls_come_last(chat):
    thought = {"type": "reasoning", "id": "1f", "summary": [], "content": []}
    calls = [{"type": "function_call", "call_id": i, "name": "f", "arguments": "{}"} for i in "ab"]
    output = [thought, calls[0], {"role": "assistant", "content": "And."}, calls[1]]
    chat.append([HI, {"model": "deepseek-v4-flash", "output": output}])
    kinds = [item.get("type") for item in sent(chat, "deepseek-v4-flash", RESPONSES)["input"]]
    assert kinds[1:5] == ["reasoning", None, "function_call", "function_call"]
    assert thought not in sent(chat, "gpt-5.6", RESPONSES)["input"]


@pytest.mark.parametrize("format", [CHAT, RESPONSES])
@pytest.mark.parametrize("arguments", ['{"note": "Buy mi', "[1]", " ", '{"a": NaN}', "{}{}"])
def test_cut_off_arguments_go_back_as_json(chat, format, arguments):
    chat.append([HI, reply(call(arguments=arguments)), result()])
    body = sent(chat, "qwen3-8b", format)
    item = body["messages"][1]["tool_calls"][0]["function"] if format == CHAT else body["input"][1]
    assert list(json.loads(item["arguments"])) == ["_raw"]
    assert chat.messages()[1]["tool_calls"][0]["function"]["arguments"] == arguments


@pytest.mark.parametrize(
    ("model", "given", "expected"),
    [
        ("kimi-k2.5", "functions.look:0", ["functions.look:0", "functions.look:4"]),
        ("gpt-4.1", "functions.look:0", ["functions.look:0", "functions.look:4"]),
        ("claude-sonnet-4-6", "functions.look:0", ["functions_look_0", "functions_look_0_4"]),
        ("google/gemini-2.5-flash", "x" * 50, ["x" * 50, "x" * 50 + "_4"]),
        ("gpt-4.1", "x" * 50, ["x" * 40, "x" * 38 + "_4"]),
    ],
)
def test_ids_follow_the_target_vendors_rules(chat, model, given, expected):
    chat.append([HI, *[reply(call(given)), result(given)] * 2])
    assert [m["tool_call_id"] for m in sent(chat, model)["messages"][2::2]] == expected


def test_mistral_gets_its_ids_roles_and_turns(chat):
    rule = {"role": "developer", "content": "Be brief."}
    chat.append([rule, HI, reply(call("Ab3dEf6hI"), call("call_1")), result("Ab3dEf6hI")])
    chat.append([result("call_1"), HI, rule])
    messages = sent(chat, "mistral-large-latest")["messages"]
    assert messages[3]["tool_call_id"] == "Ab3dEf6hI"
    assert [m["role"][0] for m in messages] == list("suattauu")


def test_only_responses_takes_the_long_cache(chat):
    chat.append(HI)
    options = {"system": "Be brief. " * 600, "policy": tk.Policy(cache="long")}
    assert "ttl" not in json.dumps(sent(chat, "gpt-5.6", **options))
    assert sent(chat, "gpt-5.6", RESPONSES, **options)["prompt_cache_options"] == {"ttl": "12h"}


@pytest.mark.parametrize("format", [CHAT, RESPONSES])
@pytest.mark.parametrize("model", ["gpt-5.6", "deepseek-v4-flash"])
def test_no_frameworks_keys_reach_a_provider(chat, format, model):
    notes = {"id": "__fake_id__", "provider_data": {"model": "deepseek-v4-flash"}}
    items = [
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}], **notes},
        {"type": "function_call", "call_id": "a", "name": "look", "arguments": "{}", **notes},
        {"type": "function_call_output", "call_id": "a", "output": "Found.", "provider_data": {}},
    ]
    chat.append([HI, *items, reply(call("b", provider_specific_fields={})), result("b")])
    body = json.dumps(sent(chat, model, format))
    assert "provider_" not in body
    assert "__fake_id__" not in body


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "finish", ["error", "network_error", "model_length", "sensitive", "abort", "unheard_of"]
)
def test_an_odd_finish_reason_runs_no_call(chat, finish, stream):
    ran = []

    def look() -> str:
        """Look around."""
        ran.append(True)
        return "Found."

    raw = Reply(raw=response("glm-5.2", reply(call()), finish))
    with serving(*[raw] * 9) as (server, client), contextlib.suppress(tk.ModelError):
        agent = tk.Agent(tk.Model("openai-chat:glm-5.2", client=client), tools=[look])
        list(agent.stream(chat, "Hi")) if stream else agent.run(chat, "Hi")
    assert server.requests
    assert not ran
    chat.append(raw.raw)
    assert chat.entries()[-1].stop not in ("finished", "wants_tools")


@pytest.mark.parametrize(
    ("model", "key"),
    [
        ("deepseek-chat", "max_tokens"),
        ("gpt-oss:20b", "max_tokens"),
        ("my-own-model", "max_tokens"),
        ("gpt-5.6", "max_completion_tokens"),
        ("o3-mini", "max_completion_tokens"),
    ],
)
def test_the_output_limit_goes_by_the_name_that_takes_effect(chat, model, key):
    with serving() as (server, client):
        agent = tk.Agent(tk.Model(f"openai-chat:{model}", client=client, max_output=77))
        agent.run(chat, "Hi")
        list(agent.stream(chat, "Hi"))
    limits = [{k: v for k, v in r.body.items() if k.startswith("max_")} for r in server.requests]
    assert limits == [{key: 77}] * 2


@pytest.mark.parametrize(
    "said",
    [
        "Too much media: 0 document pages + 130 images > 100",
        "The prompt (9000 tokens) exceeds the max_model_len of 8192",
        "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
        "Prompt contains 40000 tokens, too large for model with 32768 maximum context length",
        "prompt tokens (300000) exceed customer model maximum (272000)",
        "Your request exceeded model token limit: 262144",
        "The request has 30 image inputs but this model supports at most 20",
    ],
)
def test_an_overflow_is_reduced_however_it_is_worded(chat, said):
    for _ in range(20):
        chat.append([{"role": "user", "content": look()}, reply()])
    with serving(Reply(raw={"error": {"message": said}}), "Done.") as (server, client):
        tk.Agent(tk.Model("openai-chat:qwen3-8b", client=client)).run(chat, "Hi")
    first, second = (len(json.dumps(request.body)) for request in server.requests)
    assert second < first


def test_throttling_is_no_overflow():
    assert not is_overflow("Too many tokens, please wait before trying again.", None)


@pytest.mark.parametrize(
    ("model", "messages", "expected"),
    [
        ("deepseek-reasoner", [HI, reply(call()), result()], "must be passed back"),
        ("gemini-3-pro", [HI, reply(call()), result()], "missing a thought_signature"),
        ("gpt-5.6", [HI, reply(reasoning_content="Hm.")], "unknown key"),
        ("gpt-5.6", [HI, reply(prefix=False)], "unknown key"),
        ("gpt-5.6", [HI, reply(call(provider_data={})), result()], "unknown key"),
        ("qwen3-8b", [HI, reply(call(arguments="{")), result()], "a JSON object"),
        ("mistral-large-latest", [HI, reply(call()), result()], "must match"),
        ("mistral-large-latest", [HI, reply(call("a" * 9)), result("a" * 9), HI], "after role"),
        ("Qwen/Qwen3.5-9B", [HI, {"role": "system", "content": "Hm."}], "at the beginning"),
    ],
)
def test_the_server_refuses_what_the_vendor_does(model, messages, expected):
    with serving() as (_, client), pytest.raises(openai.BadRequestError, match=expected):
        client.chat.completions.create(model=model, messages=messages)


def test_a_vendors_extensions_pass_for_it_and_not_for_openai():
    tools = [{"function": {"name": "look"}}, {"type": "gateway:search"}]
    request = {"messages": [HI, reply(prefix=False, tool_calls=[])], "tools": tools}
    assert violations(CHAT, request, model="mistral-large-latest") == []
    assert len(violations(CHAT, request, model="gpt-5.6")) == 4
