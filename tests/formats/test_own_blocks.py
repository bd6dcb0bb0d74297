"""The blocks and items that only one provider has, as its SDK's types describe them."""

import random

import pytest

import threadkeep as tk
from tests.histories import (
    FORMATS,
    PDF,
    TOOLS,
    assistant,
    b64,
    extends,
    png,
    reply,
    response,
    result,
    user,
)
from threadkeep._rules import violations

RESPONSES = "openai-responses"
OPUS = "claude-opus-5"


def sent(session, format=RESPONSES, **inputs):
    request = session.context(format, tools=TOOLS, **inputs).request
    assert violations(format, request, model=inputs.get("model")) == []
    return request


def types(items):
    return [item.get("type") or item["role"] for item in items]


def answered(session, *items):
    session.append(user("Go."))
    [entry] = session.entries(session.append(response(RESPONSES, list(items), "completed")))
    return entry.stop


def test_what_a_declining_model_began_is_neither_run_nor_sent_back(session):
    hop = {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}}
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    [declined] = reply("anthropic", "I will", [("void", {})], "First.")
    [served] = reply("anthropic", "look.", thinking="Second.", tag="2")
    message = assistant([*declined["content"], search, hop, *served["content"]])
    session.append(user("Go."))
    [entry] = session.entries(session.append(response("anthropic", [message], "end_turn")))
    session.append(user("More."))

    blocks = sent(session, "anthropic")["messages"][1]["content"]

    assert entry.stop == "finished"
    assert types(blocks) == ["text", "fallback", "thinking", "text"]
    assert session.messages()[1] == message
    assert violations("anthropic", {"messages": session.messages()}) != []


def test_a_running_call_takes_its_later_results_where_they_came(session):
    def progress(text, status):
        return user([{**result("anthropic", "a", text)["content"][0], "status": status}])

    session.append([user("Go."), *reply("anthropic", calls=[("a", {})]), progress("1%", "running")])
    first = sent(session, "anthropic")
    session.append([assistant("Waiting."), progress("done", "completed")])
    session.append([assistant("Good."), progress("again", "completed")])
    second = sent(session, "anthropic")

    assert extends(second, first)
    assert [types(second["messages"][i]["content"]) for i in (4, 6)] == [["tool_result"], ["text"]]


def test_a_system_message_may_hold_only_settings(session):
    settings = {"role": "system", "output_config": {"effort": "low"}}
    session.append([user("Go. " * 3000), settings])

    said, system = sent(session, "anthropic", model=OPUS)["messages"]

    assert system == {**settings, "content": []}
    assert "cache_control" in said["content"][-1]
    assert types(sent(session, "anthropic", model="claude-sonnet-4-5")["messages"]) == ["user"]
    assert types(sent(session)["input"]) == ["user"]


def test_system_messages_in_a_row_each_keep_their_settings(session):
    reminder = {"role": "system", "content": "Batch calls.", "clear_at": "next_user_message"}
    session.append([user("Go."), reminder, {"role": "system", "content": "Never refund."}])

    messages = sent(session, "anthropic", model=OPUS)["messages"]

    assert ["clear_at" in message for message in messages] == [False, True, False]


def test_no_cache_marker_goes_on_a_message_that_the_next_turn_hides(session):
    reminder = {"role": "system", "content": "Be brief.", "clear_at": "next_user_message"}
    session.append([user("Go. " * 3000), reminder])

    messages = sent(session, "anthropic", model=OPUS)["messages"]

    assert ["cache_control" in message["content"][-1] for message in messages] == [True, False]


@pytest.mark.parametrize(
    ("model", "flagged"), [("us.amazon.nova-pro-v1:0", True), ("us.writer.palmyra-x5-v1:0", False)]
)
def test_a_results_status_goes_only_to_models_that_take_it(session, model, flagged):
    failed = result("converse", "a", "no seat", error=True)
    session.append([user("Go."), *reply("converse", calls=[("a", {})]), failed])

    body = sent(session, "converse", model=model)["messages"][-1]["content"][0]["toolResult"]

    assert ("status" in body, body["content"][0] == {"text": "Error:"}) == (flagged, not flagged)
    assert session.messages()[-1] == failed


@pytest.mark.parametrize("outputs", [[], [result("openai-chat", "c", "fine")]])
def test_a_custom_call_gets_an_output_of_its_own_type(session, outputs):
    caller = {"type": "program", "caller_id": "p"}
    call = {"type": "custom_tool_call", "call_id": "c", "name": "sql", "input": "SELECT 1"}
    session.append([user("Go."), {**call, "caller": caller}, *outputs])

    output = sent(session)["input"][-1]

    assert (output["type"], output["caller"]) == ("custom_tool_call_output", caller)


@pytest.mark.parametrize(
    ("call", "output"),
    [
        ({"type": "shell_call", "action": {}}, {"type": "shell_call_output", "output": []}),
        ({"type": "clock_call"}, {"type": "clock_call_output", "output": "noon"}),
        (
            {"type": "function_call", "name": "look", "arguments": "{}"},
            {"type": "function_call_output", "output": "fine"},
        ),
    ],
)
@pytest.mark.parametrize("whole", [True, False])
def test_a_tool_that_the_provider_ran_is_sent_back_with_its_output(session, call, output, whole):
    pair = [{**call, "id": "fc_1", "call_id": "c"}, {**output, "id": "o", "call_id": "c"}]
    items = [*({**item, "created_by": "server"} for item in pair), *reply(RESPONSES, "Done.")]
    if whole:
        assert answered(session, *items) == "finished"
    else:
        session.append([user("Go."), *items])

    assert sent(session)["input"][1:3] == pair


ASKED = [
    (
        {"type": "mcp_approval_request", "id": "m", "name": "pay", "arguments": "{}"},
        {"type": "mcp_approval_response", "approval_request_id": "m", "approve": True},
    ),
    (
        {"type": "tool_search_call", "id": "t", "call_id": "t", "execution": "client"},
        {"type": "tool_search_output", "call_id": "t", "execution": "client", "tools": []},
    ),
    (
        {"type": "computer_call", "id": "cu", "call_id": "u", "action": {}},
        {"type": "computer_call_output", "call_id": "u", "output": {}},
    ),
]


@pytest.mark.parametrize(("call", "output"), ASKED)
def test_what_the_client_has_to_answer_goes_with_its_answer_or_not_at_all(session, call, output):
    assert answered(session, *reply(RESPONSES, thinking="Hm."), call) == "wants_tools"
    assert types(sent(session)["input"]) == ["user"]
    session.append(output)

    assert sent(session)["input"][2:] == [call, output]
    assert sent(session, system="The prefix moves in mid-turn.")["input"][2:] == [call, output]


@pytest.mark.parametrize(("call", "output"), ASKED)
def test_an_answer_goes_when_a_foreign_id_costs_its_call(session, call, output):
    said = {**reply(RESPONSES, "Looking.")[0], "id": "made-up"}
    session.append([user("Go."), said, call, output, user("Well?")])

    kinds = types(sent(session)["input"])

    assert (call["type"] in kinds) == (output["type"] in kinds)


def test_items_that_look_like_chat_messages_are_read_as_responses(session):
    tools = {"type": "additional_tools", "role": "developer", "tools": []}
    spoken = user([{"type": "input_audio", "file_id": "file-1"}])
    session.append([spoken, tools])

    assert sent(session)["input"] == [spoken, tools]


SCREEN = b64(png(1024, 768) + bytes(range(256)) * 4000)
FETCHED = {"source": {"data": b64(PDF + bytes(range(256)) * 4000)}}


@pytest.mark.parametrize(
    "item",
    [
        {"type": "image_generation_call", "id": "ig", "result": SCREEN},
        {"type": "code_interpreter_call", "outputs": [{"url": f"data:image/png;base64,{SCREEN}"}]},
        {"type": "web_search_call", "results": [{"encrypted_content": SCREEN[:12_000]}]},
        {"type": "web_search_call", "results": [FETCHED]},
    ],
    ids=["image", "data URL", "ciphertext", "PDF"],
)
def test_files_inside_a_providers_block_are_not_counted_as_text(session, item):
    session.append([user("Draw."), item])

    context = session.context(RESPONSES, policy=tk.Policy(budget=5_000))

    assert context.request["input"][-1] == item
    # A PDF counts by its pages and their text, and this one is blank.
    assert context.tokens > (40 if FETCHED in item.get("results", ()) else 1_500)


@pytest.mark.parametrize("seed", range(3))
def test_calls_and_answers_in_any_order_make_a_valid_request(store, seed):
    custom = {"type": "custom_tool_call", "call_id": "k", "name": "sql", "input": "1"}
    shell = {"type": "shell_call", "id": "sh", "call_id": "s", "action": {}}
    asks = [
        *(call for call, _ in ASKED),
        custom,
        shell,
        *reply(RESPONSES, "Hm.", [("c", {})], "So."),
    ]
    answers = [
        *(output for _, output in ASKED),
        {**result(RESPONSES, "c", "fine"), "id": "o"},
        user("Go."),
    ]
    answers.append({"type": "shell_call_output", "call_id": "s", "output": []})
    chooser = random.Random(seed)
    for number in range(40):
        session = store.session(str(number))
        for _ in range(6):
            items = chooser.choices(asks + answers[:-2] + answers[-1:], k=3)
            whole = response(RESPONSES, items, "completed")
            session.append(chooser.choice([whole, items, chooser.choices(answers, k=2)]))
        for format in FORMATS:
            sent(session, format, preview=True)
