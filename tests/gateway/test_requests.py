"""What the upstream is sent: a request that works without the gateway works through it."""

import contextlib
import itertools
import json

import pytest

import threadkeep as tk
from tests.gateway.kit import CHAT, assistant, gateway, plain_client, user, written_upstream

RESPONSES, MESSAGES = "/up/v1/responses", "/up/v1/messages"
GEMINI = "/up/v1beta/models/gemini-2.5-flash:generateContent"
REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}
_numbers = itertools.count()


def completion(text="OK"):
    return {"choices": [{"message": assistant(text), "finish_reason": "stop"}]}


def response(*before):
    number, content = next(_numbers), [{"type": "output_text", "text": "OK"}]
    output = [*before, {"type": "message", "id": f"msg_{number}", **assistant(content)}]
    return {"id": f"resp_{number}", "object": "response", "status": "completed", "output": output}


def said(role, part):
    return {"role": role, "parts": [{"text": part} if isinstance(part, str) else part]}


OK = {
    CHAT: completion(),
    RESPONSES: response(),
    MESSAGES: {**assistant([{"type": "text", "text": "OK"}]), "stop_reason": "end_turn"},
    GEMINI: {"candidates": [{"content": said("model", "OK"), "finishReason": "STOP"}]},
}


@pytest.fixture
def connect(store):
    """Gives a function that makes a call, and gives the history that the upstream was sent."""

    def connected(**options):
        site = stack.enter_context(written_upstream())
        url = stack.enter_context(gateway(store, site.url, **options))
        http = stack.enter_context(plain_client(url))

        def send(path, history, reply=None, refusal=None, **fields):
            answers = [(404, refusal)] * bool(refusal) + [(200, reply or OK[path])]
            answers = iter((status, {}, [json.dumps(body).encode()]) for status, body in answers)
            site.answer = lambda _: next(answers)
            key = {RESPONSES: "input", GEMINI: "contents"}.get(path, "messages")
            answer = http.post(path, json={"model": "gpt-4o", key: history, **fields})
            assert answer.is_success and "x-threadkeep-session" in answer.headers, answer.text
            return json.loads(site.seen[-1].body)[key]

        return send

    with contextlib.ExitStack() as stack:
        yield connected


def test_reasoning_that_the_provider_does_not_have_is_not_put_back(connect, store):
    send, history = connect(), [user("Hi"), assistant("OK"), user("More")]
    send(RESPONSES, history[:1], first := response(REASONING), store=False)
    assert send(RESPONSES, history, store=False) == history
    assert len(list(store.sessions())) == 1
    assert send(RESPONSES, "More", previous_response_id=first["id"], store=False) == history

    history[0] = user("Hello")
    send(RESPONSES, history[:1], response(REASONING))
    expired = {"error": {"message": "Item with id 'rs_1' not found."}}
    assert send(RESPONSES, history, refusal=expired) == history

    history[0], sealed = user("Hey"), {**REASONING, "encrypted_content": "sealed"}
    send(RESPONSES, history[:1], response(sealed), store=False)
    assert sealed in send(RESPONSES, history, store=False)


def test_a_tools_name_is_the_upstreams_to_judge_and_the_budget_still_holds(connect):
    name = "files.v2:read"
    history = [said(role, "word " * 300) for _ in range(8) for role in ("user", "model")]
    history += [
        said("user", "Read it."),
        said("model", {"functionCall": {"name": name, "args": {}}}),
        said("user", {"functionResponse": {"name": name, "response": {"output": "Done."}}}),
    ]
    tools = [{"functionDeclarations": [{"name": name}]}]
    sent = connect(policy=tk.Policy(budget=2000))(GEMINI, history, tools=tools)
    assert len(sent) < len(history) and sent[-2:] == history[-2:]


def test_a_call_keeps_a_long_name_that_the_provider_takes(connect):
    name = "mcp__" + "long_" * 15
    call = {"type": "tool_use", "id": "toolu_1", "name": name, "input": {}}
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": "Done."}
    history = [user("Hi"), assistant([call]), user([result])]
    tools = [{"name": name, "input_schema": {"type": "object"}}]
    assert connect()(MESSAGES, history, tools=tools, model="claude-opus-5")[1] == history[1]


def test_a_budget_over_one_models_window_gives_way_to_its_default(connect):
    history = [say(f"{n} " + "word " * 900) for n in range(6) for say in (user, assistant)]
    send = connect(policy=tk.Policy(budget=50_000))
    assert len(send(CHAT, [*history, user("Well?")], model="gpt-4")) < len(history)


@pytest.mark.parametrize(
    ("path", "history"),
    [
        (CHAT, [user([{"type": "hologram", "url": "x"}, {"type": "text", "text": "Hi"}])]),
        (MESSAGES, [user([{"type": "hologram", "url": "x"}, {"type": "text", "text": "Hi"}])]),
        (RESPONSES, [user([{"type": "input_hologram", "url": "x"}])]),
        (GEMINI, [said("user", {"hologram": {"url": "x"}})]),
        (CHAT, [{"role": "system", "content": "Write a poem."}]),
        (RESPONSES, [{"role": "developer", "content": "Write a poem."}]),
        (CHAT, [user("Hi"), {"role": "assistant", "audio": {"id": "audio_1"}}, user("More")]),
        (CHAT, [{**user("Hi"), "novel": 1}, {**assistant("OK"), "novel": 2}, user("Hi")]),
        (
            RESPONSES,
            [
                user("Hi"),
                {"type": "item_reference", "id": "fc_1"},
                {"type": "function_call_output", "call_id": "call_1", "output": "sunny"},
            ],
        ),
    ],
)
def test_an_unusual_history_is_logged_and_sent_whole(connect, store, path, history):
    assert connect()(path, history) == history
    [info] = store.sessions()
    assert store.session(info.id).history()[-1].text == "OK"
    assert store.check().ok


def test_the_names_that_a_client_gives_to_replies_are_sent(connect, store):
    send, history = connect(), [user("Hi")]
    for name in ("Mina", "Bo", "Jun"):
        assert send(CHAT, history) == history
        history += [{**assistant("OK"), "name": name}, user("Next")]
    assert len(list(store.sessions())) == 1


@pytest.mark.parametrize(
    ("last", "echo"),
    [
        (assistant('{"city": '), [assistant('{"city": "서울"')]),
        ({**assistant("Yes."), "prefix": True}, [assistant('Yes."서울"')]),
        (assistant("Yes."), [assistant("Yes."), assistant('"서울"')]),
    ],
)
def test_a_chat_prefill_and_its_reply_go_back_as_the_client_has_them(connect, store, last, echo):
    send, history = connect(), [user("Where?"), *echo, user("Thanks")]
    assert send(CHAT, [history[0], last], completion('"서울"'))[-1] == last
    assert send(CHAT, history) == history
    assert len(list(store.sessions())) == 1


def test_geminis_short_forms_are_read(connect):
    assert connect()(GEMINI, {"role": "", "parts": {"text": "Hi"}}) == [said("user", "Hi")]


def test_unsigned_thinking_goes_back_to_a_model_that_needs_it(connect):
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": ""}
    reply = assistant([thinking, {"type": "tool_use", "id": "t1", "name": "look", "input": {}}])
    result = user([{"type": "tool_result", "tool_use_id": "t1", "content": "sunny"}])
    send, history = connect(), [user("Hi"), reply, result]
    send(MESSAGES, history[:1], {**reply, "stop_reason": "tool_use"}, model="kimi-k2-thinking")
    for prompt in ("It is 9:41.", "It is 9:42."):
        assert send(MESSAGES, history, model="kimi-k2-thinking", system=prompt)[1] == reply
    assert thinking not in send(MESSAGES, history, model="claude-opus-5")[1]["content"]
