"""What Anthropic and Bedrock are known to refuse, through the real SDKs."""

import pytest

import threadkeep as tk
from tests.agent.kit import calling, drive
from tests.histories import png, user
from tests.models.driving import NAMES, Driver, asking
from threadkeep._rules import violations
from threadkeep.testing import Reply

CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
LLAMA = "us.meta.llama4-maverick-17b-instruct-v1:0"
ARN = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3"
CSV = {"document": {"format": "csv", "name": "sales", "source": {"bytes": b"a,b"}}}
PDF = {"document": {"format": "pdf", "name": "report", "source": {"bytes": b"%PDF-1.4"}}}
IMAGE = {"image": {"format": "png", "source": {"bytes": png()}}}
TEXT = {"text": "And this?"}


def shape(request):
    return [[next(iter(block)) for block in m["content"]] for m in request["messages"]]


def after_a_result(inside, beside):
    call = {"toolUse": {"toolUseId": "t1", "name": "look", "input": {}}}
    result = {"toolResult": {"toolUseId": "t1", "content": inside}}
    return [user([TEXT]), {"role": "assistant", "content": [call]}, user([result, *beside])]


def test_the_marker_goes_before_trailing_documents(serve, session):
    server = serve()
    tk.Agent(f"converse:{CLAUDE}").run(session, user([{"text": "word " * 2000}, CSV]))
    assert shape(server.requests[-1].body) == [["text", "cachePoint", "document"]]
    marked = {"messages": [user([TEXT, CSV, {"cachePoint": {"type": "default"}}])]}
    assert "cannot follow a document" in violations("converse", marked, model=CLAUDE)[0]


@pytest.mark.parametrize(
    ("model", "inside", "beside", "turns"),
    [
        (LLAMA, [TEXT], [TEXT], [["toolResult"], ["text"], ["text"]]),
        (CLAUDE, [TEXT], [TEXT, CSV], [["toolResult"], ["text"], ["text", "document"]]),
        ("us.amazon.nova-2-lite-v1:0", [PDF], [], [["toolResult", "text", "document"]]),
        ("qwen.qwen3-vl-235b-a22b", [IMAGE], [], [["toolResult", "text", "image"]]),
        ("mistral.pixtral-large-2502", [IMAGE], [], [["toolResult"], ["text"], ["text", "image"]]),
        (CLAUDE, [{"video": {"format": "mp4", "source": {"bytes": b"v"}}}], [], [["toolResult"]]),
    ],
)
def test_results_are_arranged_as_the_model_takes_them(serve, session, model, inside, beside, turns):
    server, history = serve(), after_a_result(inside, beside)
    session.append(history)
    tk.Agent(f"converse:{model}", policy=tk.Policy(cache="off")).resume(session)
    body = server.requests[-1].body
    assert shape(body)[2:] == turns
    assert violations("converse", {**body, "messages": history}, model=model)


def test_claude_takes_text_beside_a_result(session):
    session.append(history := after_a_result([IMAGE], [TEXT]))
    assert session.context("converse", model=CLAUDE).request["messages"] == history


def test_bedrock_gets_its_own_version(serve, session, way):
    server = serve()
    drive(way, tk.Agent(f"bedrock:{CLAUDE}"), session, "Hello")
    assert server.requests[-1].body["anthropic_version"] == "bedrock-2023-05-31"


@pytest.mark.parametrize("prefix", ["bedrock", "converse"])
@pytest.mark.parametrize("id", [CLAUDE, f"arn:aws:bedrock:us-east-1:1:inference-profile/{CLAUDE}"])
def test_counts_name_the_foundation_model(serve, prefix, id):
    server, model, driver = serve(), tk.Model(f"{prefix}:{id}"), Driver()
    assert driver.run(driver.rt.count_tokens(model, asking(model)))
    assert server.requests[-1].model == CLAUDE.removeprefix("us.")


def talk_past_reductions(agent, session):
    for turn in range(10):
        assert agent.run(session, f"Turn {turn}.").stop == "finished"
    assert len(session.context().request["messages"]) < 20


@pytest.mark.parametrize(
    ("name", "profile", "refusals"),
    [
        ("anthropic:production", None, 1),
        ("anthropic:production", "claude-opus-5-5", 0),
        (f"bedrock:{ARN}", tk.ModelProfile("ours", binds_thinking=True), 0),
        (f"converse:{ARN}", None, 0),
    ],
)
def test_an_alias_survives_reductions(serve, session, name, profile, refusals):
    server = serve(lambda _: Reply("OK", thinking="Hm."), bind_thinking=True)
    policy = tk.Policy(window=6, clear_thinking=False)
    talk_past_reductions(tk.Agent(tk.Model(name, profile=profile), policy=policy), session)
    assert sum(bool(request.violations) for request in server.requests) == refusals
    assert {r.model for r in server.requests} == {name.partition(":")[2]}


def test_an_alias_learns_its_model_from_the_replies(serve, session, monkeypatch):
    from threadkeep.testing._providers.anthropic import MessagesApi

    body = MessagesApi.body
    monkeypatch.setattr(MessagesApi, "body", lambda *a: body(*a) | {"model": "claude-opus-5-5"})
    server = serve(lambda _: Reply("OK", thinking="Hm."), bind_thinking=True)
    policy = tk.Policy(window=6, clear_thinking=False)
    talk_past_reductions(tk.Agent("anthropic:production", policy=policy), session)
    assert not any(request.violations for request in server.requests)


def test_a_container_goes_back_while_its_code_is_pending(serve, session, way):
    def look():
        """Look at something."""
        return "sunny"

    def reply(stop, *content):
        usage = {"input_tokens": 9, "output_tokens": 9}
        container = {"id": "container_1", "expires_at": "2030-01-01T00:00:00Z"}
        head = {"id": "m", "type": "message", "role": "assistant", "model": "claude-opus-5"}
        return Reply(
            raw=head
            | {
                "content": list(content),
                "stop_reason": stop,
                "usage": usage,
                "container": container,
            }
        )

    code = {"type": "server_tool_use", "id": "s1", "name": "code_execution", "input": {"code": ""}}
    caller = {"type": "code_execution_20250825", "tool_id": "s1"}
    call = {"type": "tool_use", "id": "t1", "name": "look", "input": {}, "caller": caller}
    ran = {
        "type": "code_execution_result",
        "stdout": "",
        "stderr": "",
        "return_code": 0,
        "content": [],
    }
    done = {"type": "code_execution_tool_result", "tool_use_id": "s1", "content": ran}
    said = {"type": "text", "text": "Sunny."}
    server = serve([reply("tool_use", code, call), reply("end_turn", done, said), "Bye."])
    tools = [look, {"type": "code_execution_20250825", "name": "code_execution"}]
    agent = tk.Agent(NAMES[0], tools=tools)
    assert drive(way, agent, session, "Weather?").text == "Sunny."
    drive(way, agent, session, "Thanks.")
    assert [r.body.get("container") for r in server.requests] == [None, "container_1", None]
    assert violations("anthropic", {**server.requests[1].body, "container": None})


@pytest.mark.parametrize("name", NAMES[:3])
def test_a_refused_turn_is_left_out_of_later_requests(serve, store, session, name):
    def pay():
        """Pay."""

    server = serve(["Hi.", calling("pay"), Reply("Sure, fir", stop="refused"), "Sunny.", "Bye."])
    agent = tk.Agent(name, tools=[pay])
    agent.run(session, "Hello")
    assert agent.run(session, "Something forbidden").stop == "refused"
    session.append(user("Weather?"))
    assert "refused the turn" in session.context().explain().reasons[0]
    agent.resume(session)
    agent.run(store.session(session.id), "Thanks.")
    for request in server.requests[-2:]:
        sent = repr(request.body["messages"])
        assert "forbidden" not in sent
        assert "Sure, fir" not in sent
        assert "Hello" in sent
        assert "may have taken effect: pay" in sent
    assert "forbidden" in repr(session.messages("anthropic"))


def test_a_refusal_in_the_models_own_words_stays(session):
    message = {"role": "assistant", "content": None, "refusal": "I cannot help with that."}
    reply = {
        "object": "chat.completion",
        "choices": [{"message": message, "finish_reason": "stop"}],
    }
    session.append([user("Do it."), reply, user("Why not?")])
    assert len(session.context("openai-chat").request["messages"]) == 3


def test_a_model_that_takes_no_reasoning_back_gets_none(serve, session):
    server, history = serve(), after_a_result([TEXT], [])
    thought = {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "c2ln"}}}
    history[1]["content"].insert(0, thought)
    session.append(history)
    tk.Agent(f"converse:{LLAMA}").resume(session)
    body = server.requests[-1].body
    assert shape(body)[1] == ["toolUse"]
    assert violations("converse", {**body, "messages": history}, model=LLAMA)


def test_claude_takes_a_place_in_s3_only_for_a_results_document(session):
    stored = {"document": {**PDF["document"], "source": {"s3Location": {"uri": "s3://b/k"}}}}
    session.append(history := after_a_result([stored], [TEXT, stored]))
    request = session.context("converse", model=CLAUDE).request
    assert violations("converse", request, model=CLAUDE) == []
    assert request["messages"][-1]["content"][0] == history[-1]["content"][0]


def test_a_reference_to_a_tool_that_has_gone_is_left_out(session):
    call = {"type": "tool_use", "id": "t1", "name": "find", "input": {}}
    found = [{"type": "tool_reference", "tool_name": name} for name in ("find", "gone")]
    result = {"type": "tool_result", "tool_use_id": "t1", "content": found}
    session.append(
        history := [user("Go."), {"role": "assistant", "content": [call]}, user([result])]
    )
    tools = [{"name": "find", "input_schema": {"type": "object"}}]
    request = session.context("anthropic", tools=tools).request
    assert request["messages"][-1]["content"][0]["content"] == found[:1]
    assert violations("anthropic", {**request, "messages": history})
