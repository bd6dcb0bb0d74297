"""Each rule, as a request that breaks it and the nearest request that does not."""

import copy
import random

import pytest

from threadkeep._rules import violations

MARK = {"type": "ephemeral"}
HOUR = {"type": "ephemeral", "ttl": "1h"}
POINT = {"cachePoint": {"type": "default"}}
CONFIG = {"tools": [{"toolSpec": {"name": "f", "inputSchema": {"json": {}}}}]}
SEARCH = [{"type": "web_search_20250305", "name": "web_search"}]


def said(role):
    def message(*content, **keys):
        whole = len(content) == 1 and not isinstance(content[0], dict)
        return {"role": role, "content": content[0] if whole else list(content), **keys}

    return message


user, assistant, system = said("user"), said("assistant"), said("system")
HI, OK = user("hi"), assistant("ok")


def chat(*messages, **keys):
    return {"messages": list(messages), **keys}


def items(*given, **keys):
    return {"input": list(given), **keys}


def text(value="x", **keys):
    return {"type": "text", "text": value, **keys}


def use(id="a", **keys):
    return {"type": "tool_use", "id": id, "name": "f", "input": {}, **keys}


def result(id="a", **keys):
    return {"type": "tool_result", "tool_use_id": id, "content": "r", **keys}


def edits(*given, **keys):
    return chat(HI, context_management={"edits": list(given)}, **keys)


def image(media_type="image/png", data="AA=="):
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def compact_at(value):
    return {"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": value}}


THINK = {"type": "thinking", "thinking": "", "signature": "s"}
DOCUMENT = {"type": "document", "source": {"type": "text", "data": "d"}}
SERVER = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}
SUMMARY = {"type": "compaction", "content": "so far", "signature": "s"}
ROUND = chat(HI, assistant(use()), user(result()))
CLEAR, FORGET = {"type": "clear_tool_uses_20250919"}, {"type": "clear_thinking_20251015"}
TOOL = {"name": "f", "input_schema": {}}
CHAT_TOOL = {"type": "function", "function": {"name": "f"}}

# fmt: off
ANTHROPIC = [
    ("messages: must not be empty", chat(), chat(HI)),
    ("messages[0]: must be an object", chat("hi"), chat(HI)),
    ("messages[1]: unknown role", chat(HI, said("tool")("r")), chat(HI, HI)),
    ("messages[0]: unknown key 'name'", chat(user("hi", name="mina")), chat(HI)),
    ("messages[0]: content must not be empty", chat(user()), chat(user({"type": "novel"}))),
    ("messages[0].content: text must not", chat(user(" \n")), chat(user(" x"))),
    ("messages[0].content[1]: text must not", chat(user(text(), text(""))), chat(user(text()))),
    ("system[0]: text must not", chat(HI, system=[text("")]), chat(HI, system="s")),
    ("system[0]: the system prompt holds", chat(HI, system=[image()]), chat(HI, system=[text()])),
    ("messages[0]: the first message", chat(OK, HI), chat(assistant(SUMMARY), HI)),
    ("messages[1]: the last message", chat(HI, OK), chat(HI, OK, model="claude-haiku-4-5")),
    ("messages[1]: the last message", chat(HI, OK, model="claude-opus-4-6"),
     chat(HI, OK, model="claude-opus-4-20250514")),
    ("messages[1]: the last message", chat(HI, OK), chat(HI, OK, compaction={"type": "summarize"})),
    ("messages[1].content: a prefill", chat(HI, assistant("a "), model="claude-3-5-haiku"),
     chat(HI, OK, model="claude-3-5-haiku")),
    ("messages[1].content[0]: tool call 'a' has no", chat(HI, assistant(use()), HI), ROUND),
    ("messages[1].content[1]: tool call 'b' has no",
     chat(HI, assistant(use(), use("b")), user(result())),
     chat(HI, assistant(use(), use("b")), user(result("b")), user(result()))),
    ("messages[0].content[0]: result 'a' answers no", chat(user(result())), ROUND),
    ("messages[2].content[1]: result 'a' answers no",
     chat(HI, assistant(use()), user(result(), result())),
     chat(HI, assistant(use()), user(result(status="running")), OK, user(result()))),
    ("messages[2].content[1]: tool results must come",
     chat(HI, assistant(use()), user(text(), result())),
     chat(HI, assistant(use()), user(result(), text()))),
    ("messages[3].content[0]: tool call id 'a' is already",
     chat(*ROUND["messages"], assistant(use()), user(result())),
     chat(*ROUND["messages"], assistant(use("b")), user(result("b")))),
    ("messages[1].content[0]: tool call id 'a.1' must",
     chat(HI, assistant(use("a.1")), user(result("a.1"))), ROUND),
    ("messages[1].content[0]: tool input", chat(HI, assistant(use(input="{}")), user(result())),
     ROUND),
    ("messages[2].content[0]: an error result",
     chat(HI, assistant(use()), user(result(content="", is_error=True))),
     chat(HI, assistant(use()), user(result(content="")))),
    ("messages[2].content[0]: status and is_error",
     chat(HI, assistant(use()), user(result(status="failed", is_error=True))), ROUND),
    ("messages[2].content[0].content[0]: text must not",
     chat(HI, assistant(use()), user(result(content=[text("")]))),
     chat(HI, assistant(use()), user(result(content=[text(), image()])))),
    ("messages[1].content[0]: document blocks", chat(HI, assistant(DOCUMENT), HI),
     chat(user(DOCUMENT))),
    ("messages[0].content[0]: media_type", chat(user(image("image/bmp"))), chat(user(image()))),
    ("messages[0].content[0]: user text cannot", chat(user(text(citations=[{}]))),
     chat(HI, assistant(text(citations=[{}])), HI)),
    ("messages[1].content[0]: thinking needs",
     chat(HI, assistant({**THINK, "signature": ""}, text()), HI),
     chat(HI, assistant(THINK, text()), HI)),
    ("messages[1].content[0]: thinking cannot be the final", chat(HI, assistant(THINK), HI),
     chat(HI, assistant(THINK), OK, HI)),
    ("messages[1].content[0]: compaction content",
     chat(HI, assistant({**SUMMARY, "content": ""}), HI),
     chat(HI, assistant({**SUMMARY, "content": None}), HI)),
    ("messages[2].content: only tool results", chat(HI, assistant(SERVER), HI, tools=SEARCH),
     chat(HI, assistant(SERVER, use()), user(result()), tools=SEARCH)),
    ("messages[1].content[0]: the pending server tool", chat(HI, assistant(SERVER)),
     chat(HI, assistant(SERVER), tools=SEARCH)),
    ("messages[1].content[0]: server tool result", chat(HI, assistant(FOUND), HI),
     chat(HI, assistant(SERVER), assistant(FOUND, text()), HI)),
    ("messages[2]: a system message must follow", chat(HI, OK, system("s")),
     chat(HI, assistant(SERVER, FOUND), system("s"))),
    ("messages[1]: a system message must precede", chat(HI, system("s"), HI),
     chat(HI, system("s"), system("t"), OK, HI)),
    ("messages[1]: claude-opus-4-7 does not", chat(HI, system("s"), model="claude-opus-4-7"),
     chat(HI, system("s"), model="us.anthropic.claude-opus-4-8-v1:0")),
    ("messages[1]: claude-sonnet-5 does not", chat(HI, system("s"), model="claude-sonnet-5"),
     chat(HI, system("s"), model="claude-sonnet-5-5")),
    ("cache_control: at most 4", chat(user(*[text(cache_control=MARK)] * 4), cache_control=MARK),
     chat(user(*[text(cache_control=MARK)] * 4))),
    ("messages[0].content[0]: a 1h",
     chat(user(text(cache_control=HOUR)), tools=[{**TOOL, "cache_control": MARK}]),
     chat(user(text(cache_control=MARK)), system=[text(cache_control=HOUR)])),
    ("messages[0].content[0]: a cache TTL", chat(user(text(cache_control={**MARK, "ttl": "2h"}))),
     chat(user(text(cache_control=None)))),
    ("messages[1].content[0]: thinking cannot carry",
     chat(HI, assistant({**THINK, "cache_control": MARK}, text()), HI),
     chat(HI, assistant(THINK, text(cache_control=MARK)), HI)),
    ("messages[0].content[0]: 'input_text' is another", chat(user(text(type="input_text"))),
     chat(user(text(type="novel", call_id="c")))),
    ("messages[0].content[0]: needs a type", chat(user({"text": "x"})), chat(user(text()))),
    ("messages[0].content[0]: unknown key 'annotations'", chat(user(text(annotations=[]))),
     chat(user(text(novel=1)))),
    ("tools[0]: is another", chat(HI, tools=[CHAT_TOOL]), chat(HI, tools=[TOOL])),
    ("tools[1]: tool name 'f' is already", chat(HI, tools=[TOOL, TOOL]), chat(HI, tools=[TOOL])),
    ("toolConfig: is another", chat(HI, toolConfig=CONFIG), chat(HI, max_tokens=1)),
    ("temperature: is no longer", chat(HI, temperature=0), chat(HI)),
    ("compaction: cannot be", edits(CLEAR, compaction={"type": "summarize"}), edits(CLEAR)),
    ("context_management.edits[1]: clear_thinking", edits(CLEAR, FORGET), edits(FORGET, CLEAR)),
    ("context_management.edits[0]: the trigger", edits(compact_at(49_999)),
     edits(compact_at(50_000))),
    ("messages[0].content: holds a lone", chat(user("안녕\ud83d")), chat(user("안녕😀"))),
    ("messages[0].content[0].source.data: bytes", chat(user(image(data=b"x"))),
     chat(user(image()))),
    ("messages[1].content[0].input.n: nan",
     chat(HI, assistant(use(input={"n": float("nan")})), user(result())), ROUND),
]
# fmt: on

X = {"text": "x"}
ASK, ANSWER = user(X), assistant(X)
REASON = {"reasoningContent": {"reasoningText": {"text": "t"}}}
PICTURE = {"image": {"format": "png", "source": {"bytes": b"x"}}}


def tool_use(id="a"):
    return {"toolUse": {"toolUseId": id, "name": "f", "input": {}}}


def tool_result(id="a", content=(X,)):
    return {"toolResult": {"toolUseId": id, "content": list(content)}}


def doc(name="a (1)"):
    return {"document": {"name": name, "format": "txt", "source": {"bytes": b"x"}}}


def exchange(*results, id="a"):
    return chat(ASK, assistant(tool_use(id)), user(*results), toolConfig=CONFIG)


PAIR = exchange(tool_result())

# fmt: off
CONVERSE = [
    ("messages: must not be empty", chat(), chat(user({"novel": {}}))),
    ("messages[0].content: must be a list", chat(HI), chat(ASK)),
    ("system: must be a list", chat(ASK, system="s"), chat(ASK, system=[X])),
    ("messages[0]: content must not", chat(user()), chat(ASK)),
    ("messages[0]: unknown key", chat(user(X, tracking_id="t")), chat(ASK)),
    ("messages[0].content[0]: text must not", chat(user({"text": " "})), chat(ASK)),
    ("messages[0].content[0]: 'text' is another", chat(user(text())), chat(ASK)),
    ("messages[0].content[0]: a block must have", chat(user(X | POINT)), chat(user(X, POINT))),
    ("messages[1]: roles must alternate", chat(ASK, ASK), chat(ASK, ANSWER, ASK)),
    ("messages[0]: the first", chat(ANSWER, ASK), chat(ASK)),
    ("messages[1]: the last", chat(ASK, ANSWER),
     chat(ASK, ANSWER, modelId="anthropic.claude-haiku-4-5")),
    ("messages[1].content[0]: tool blocks need", chat(*PAIR["messages"]), PAIR),
    ("toolConfig.tools: must not", chat(ASK, toolConfig={"tools": []}), PAIR),
    ("toolConfig.tools[0]: must have", chat(ASK, toolConfig={"tools": [TOOL]}), PAIR),
    ("messages[1].content[0]: tool call 'a' has no", exchange(X), PAIR),
    ("messages[2].content[1]: result 'b'", exchange(tool_result(), tool_result("b")), PAIR),
    ("messages[2].content[1]: tool results must", exchange(X, tool_result()),
     exchange(tool_result(), X)),
    ("messages[1].content[0]: tool call id", exchange(tool_result("a" * 65), id="a" * 65),
     exchange(tool_result("a.:" * 21), id="a.:" * 21)),
    ("messages[4].content[0]: tool call id 'a' is already",
     {**PAIR, "messages": PAIR["messages"] * 2}, PAIR),
    ("messages[2].content[0].toolResult.content[0]: json",
     exchange(tool_result(content=[{"json": [1]}])), exchange(tool_result(content=[{"json": {}}]))),
    ("messages[0]: a document needs", chat(user(doc())), chat(user(doc(), X))),
    ("messages[0].content[0]: document name", chat(user(doc("a.txt"), X)), chat(user(doc(), X))),
    ("messages[0].content[0]: document name", chat(user(doc("a  b"), X)), chat(user(doc(), X))),
    ("messages[0].content[1]: document name 'a (1)' is already", chat(user(doc(), doc(), X)),
     chat(user(doc(), doc("b"), X))),
    ("messages[0]: at most 20", chat(user(*[PICTURE] * 21)), chat(user(*[PICTURE] * 20))),
    ("messages[1].content[0]: image blocks", chat(ASK, assistant(PICTURE), ASK),
     chat(user(PICTURE))),
    ("messages[1].content[0]: reasoning needs",
     chat(ASK, assistant(REASON, X), ASK, modelId="anthropic.claude-opus-5"),
     chat(ASK, assistant(REASON, X), ASK, modelId="openai.gpt-oss-120b")),
    ("messages[1]: amazon.nova-pro does not", chat(ASK, system(X), modelId="amazon.nova-pro"),
     chat(ASK, system(X), modelId="anthropic.claude-opus-5")),
    ("messages[0].content[7]: at most 4", chat(user(*[X, POINT] * 4), system=[X, POINT]),
     chat(user(*[X, POINT] * 4))),
    ("messages[0].content[0]: a cachePoint must follow", chat(user(POINT, X)),
     chat(user(X, POINT))),
    ("messages[1].content[1]: a cachePoint cannot", chat(ASK, assistant(REASON, POINT, X), ASK),
     chat(ASK, assistant(REASON, X, POINT), ASK)),
    ("additionalModelRequestFields: Converse has no",
     chat(ASK, additionalModelRequestFields=edits(compact_at(50_000))),
     chat(ASK, additionalModelRequestFields=edits(CLEAR))),
]
# fmt: on


def calls(*ids, arguments="{}"):
    function = {"name": "f", "arguments": arguments}
    return assistant(None, tool_calls=[{**CHAT_TOOL, "id": id, "function": function} for id in ids])


def tool(id="a", content=""):
    return {"role": "tool", "tool_call_id": id, "content": content}


URL = {"type": "image_url", "image_url": {"url": "data:,"}}
CALLED = chat(HI, calls("a"), tool())

# fmt: off
CHAT = [
    ("messages: must not be empty", chat(), chat(system("s"), OK)),
    ("tools: must not be empty", chat(HI, tools=[]), chat(HI, tools=[CHAT_TOOL])),
    ("tools[0]: is another", chat(HI, tools=[TOOL]), chat(HI, tools=[CHAT_TOOL])),
    ("system: is another", chat(HI, system="s"), chat(HI, system("s"), HI)),
    ("messages[1].tool_calls[0]: tool call 'a' has no", chat(HI, calls("a"), HI, tool()), CALLED),
    ("messages[1].tool_calls[1]: tool call 'b' has no", chat(HI, calls("a", "b"), tool()),
     chat(HI, calls("a", "b"), tool("b"), tool())),
    ("messages[1]: result 'a'", chat(HI, tool()), CALLED),
    ("messages[4].tool_calls[0]: tool call id 'a' is already", chat(*CALLED["messages"] * 2),
     CALLED),
    ("messages[1].tool_calls[0]: tool call id", chat(HI, calls("a" * 41), tool("a" * 41)),
     chat(HI, calls("a" * 40), tool("a" * 40))),
    ("messages[1].tool_calls[0]: arguments", chat(HI, calls("a", arguments={}), tool()),
     chat(HI, calls("a", arguments="{"), tool()) | {"model": "gpt-4.1"}),
    ("messages[0].tool_calls: must not", chat(assistant("x", tool_calls=[])),
     chat(assistant("x", tool_calls=None))),
    ("messages[0]: content must not be null", chat(assistant(None)),
     chat(assistant(None, refusal="no"))),
    ("messages[0]: content must not be empty", chat(user()), chat(user(""))),
    ("messages[0]: name", chat(user("x", name="Mina Kim")), chat(user("x", name="민아"))),
    ("messages[0]: unknown key", chat(user("x", id="m")), chat(assistant("x", annotations=[]))),
    ("messages[2].content[0]: image_url parts", chat(HI, calls("a"), tool(content=[URL])),
     chat(user(URL))),
    ("messages[0].content[0]: 'thinking' is another", chat(assistant(THINK)),
     chat(assistant({"type": "novel"}))),
    ("messages[0].content[0]: unknown key 'cache_control'", chat(user(text(cache_control=MARK))),
     chat(user(text(prompt_cache_breakpoint={"mode": "explicit"})))),
    ("messages[0].content[0]: a prompt_cache", chat(user(text(prompt_cache_breakpoint=MARK))),
     chat(user(*[text(prompt_cache_breakpoint={"mode": "explicit"})] * 5))),
]
# fmt: on

CALL = {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "a", "output": ""}
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": []}
TRIGGER = {"type": "compaction_trigger"}

# fmt: off
RESPONSES = [
    ("input: must not be empty", items(), {"input": "hi"}),
    ("messages: is another", items(HI, messages=[]), items(HI, {"type": "novel"})),
    ("tools[0]: is another", items(HI, tools=[CHAT_TOOL]),
     items(HI, tools=[{"type": "function", "name": "f"}])),
    ("input[1]: tool call 'a' has no", items(HI, CALL), items(HI, CALL, HI, OUTPUT)),
    ("input[0]: result 'a'", items(OUTPUT), items(OUTPUT, previous_response_id="resp_1")),
    ("input[2]: tool call id 'a' is already", items(*[CALL, OUTPUT] * 2), items(CALL, OUTPUT)),
    ("input[0]: call_id", items({**CALL, "call_id": "a" * 65}), items(CALL, OUTPUT)),
    ("input[0]: the id of", items({**CALL, "id": "toolu_1"}, OUTPUT),
     items({**CALL, "id": "fc_1"}, OUTPUT)),
    ("input[2]: item id", items(*[THOUGHT, OK] * 2), items(THOUGHT, OK)),
    ("input[0]: reasoning was sent without", items(THOUGHT, HI), items(THOUGHT, CALL, OUTPUT)),
    ("input[1]: reasoning was sent without", items(HI, THOUGHT), items(HI, THOUGHT, OK)),
    ("input[0]: reasoning that is not stored", items(THOUGHT, OK, store=False),
     items({**THOUGHT, "encrypted_content": "e"}, OK, store=False)),
    ("input[0]: unknown role", items(tool()), items(said("developer")("d"))),
    ("input[0]: unknown key 'name'", items(user("x", name="mina")),
     items(assistant("x", phase="commentary"))),
    ("input[0]: content must not", items(user()), items(HI)),
    ("input[0].content[0]: input_text is not", items(assistant(text(type="input_text"))),
     items(assistant(text(type="output_text", annotations=[])))),
    ("input[0].content[0]: 'text' is another", items(user(text())),
     items(user(text(type="input_text")))),
    ("input[0].content[0]: an image needs", items(user({**URL, "type": "input_image"})),
     items(user({"type": "input_image", "image_url": "data:,"}))),
    ("input[0]: a compaction item", items(SUMMARY),
     items({"type": "compaction", "encrypted_content": "e"})),
    ("input[0]: a compaction_trigger", items(TRIGGER, HI), items(HI, TRIGGER)),
    ("context_management: must be a list", items(HI, context_management={"edits": []}),
     items(HI, context_management=[{"type": "compaction", "compact_threshold": 1000}])),
]
# fmt: on

TABLES = {
    "anthropic": ANTHROPIC,
    "converse": CONVERSE,
    "openai-chat": CHAT,
    "openai-responses": RESPONSES,
}
CASES = [
    pytest.param(format, *case, id=f"{format} {case[0]}")
    for format, table in TABLES.items()
    for case in table
]


@pytest.mark.parametrize(("format", "expected", "refused", "accepted"), CASES)
def test_rule(format, expected, refused, accepted):
    found = violations(format, refused)
    assert any(problem.startswith(expected) for problem in found), found
    assert violations(format, accepted) == []


def test_the_model_argument_overrides_the_request():
    request = chat(HI, system("s"), model="claude-opus-5")
    assert violations("anthropic", request, model="claude-haiku-4-5")


def test_unknown_format():
    with pytest.raises(ValueError, match="openai-chat"):
        violations("cohere", {})


def slots(value):
    if isinstance(value, (dict, list)):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


@pytest.mark.parametrize("format", TABLES)
def test_a_value_of_the_wrong_type_is_reported_with_a_place_and_never_raises(format):
    rng, reported = random.Random(0), 0
    for _, _, accepted in TABLES[format] * 40:
        request = copy.deepcopy(accepted)
        container, key = rng.choice(list(slots(request)))
        container[key] = rng.choice([None, 1, "", "x", [], [[]], [{}], {}, {"type": []}])
        for problem in violations(format, request):
            assert problem.split(":")[0].split("[")[0].split(".")[0] in request
            reported += 1
    assert reported > len(TABLES[format]) * 10
