"""The gemini format, and `google:` models through the real SDK against the loopback server."""

import asyncio
import json
import subprocess
import sys
from datetime import UTC, datetime

import pytest

import threadkeep as tk
from tests.histories import b64, png
from threadkeep._models.runtime import SyncRuntime, run_sync
from threadkeep._rules import violations
from threadkeep.testing import Fault, LoopbackServer, Reply, ToolCall

genai = pytest.importorskip("google.genai")
types = genai.types

MODEL = "gemini-3-flash-preview"
OTHERS = ("anthropic", "converse", "openai-chat", "openai-responses")
SIGNATURE = b"\xfb\xff\xfe signed by Gemini"  # its base64 differs between the two alphabets
UNSIGNED = b64(b"skip_thought_signature_validator")


def look(city: str) -> str:
    """The weather in a city."""
    return f"Sunny in {city}."


def said(role, *parts):
    return {"role": role, "parts": [{"text": p} if isinstance(p, str) else p for p in parts]}


def call(city, name="look", **more):
    return {"functionCall": {"name": name, "args": {"city": city}, **more}}


def result(text, name="look", **more):
    return {"functionResponse": {"name": name, "response": {"output": text}, **more}}


def response(*parts, reason="STOP", **more):
    return {"candidates": [{"content": said("model", *parts), "finishReason": reason}], **more}


def contents(session, model=MODEL):
    request = session.context("gemini", model=model).request
    assert violations("gemini", request, model=model) == []
    types.GenerateContentConfig(**request.get("config", {}))
    assert all(types.Content(**content) for content in request["contents"])
    return request["contents"]


@pytest.fixture
def session():
    with tk.open(":memory:") as store:
        yield store.session("chat")


@pytest.fixture
def serve(monkeypatch):
    servers = []

    def start(script=None, **options):
        servers.append(server := LoopbackServer(script, **options).__enter__())
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        return server

    yield start
    for server in servers:
        server.__exit__()


@pytest.mark.parametrize(
    "form",
    [
        lambda reply: reply,
        lambda reply: reply.model_dump(),
        lambda reply: reply.model_dump(mode="json", exclude_none=True),
        lambda reply: reply.model_dump(mode="json", exclude_none=True, by_alias=True),
    ],
    ids=["object", "dump", "snake_case", "camelCase"],
)
def test_a_signature_goes_back_to_gemini_and_to_no_other(session, form):
    given = response({**call("Busan", id="c1"), "thoughtSignature": SIGNATURE})
    reply = types.GenerateContentResponse(**given)
    session.append([said("user", "Weather?"), form(reply)])
    part = types.Part.from_function_response(name="look", response={"output": "Sunny."})
    session.append(form(types.Content(role="tool", parts=[part])))  # it has no id
    _, asked, answered = (types.Content(**content) for content in contents(session))
    assert asked == reply.candidates[0].content
    assert answered.parts[0].function_response.response == {"output": "Sunny."}
    for format in OTHERS:
        request = session.context(format).request
        assert violations(format, request) == []
        assert "Sunny." in str(request)
        assert not any(word in str(request) for word in ("ignature", "unknown", "threadkeep:"))


def test_a_reply_from_vertex_has_a_time(session):
    reply = types.GenerateContentResponse(**response("Hi"), create_time=datetime.now(UTC))
    session.append(reply)
    assert session.messages("gemini") == [said("model", "Hi")]


def test_parallel_calls_without_ids_pair_by_name_and_order(session):
    asked = said("model", call("Busan"), call("Seoul", "time"), call("Jeju"))
    session.append([said("user", "Go."), asked])
    for one in (result("Noon.", "time"), result("Rain."), result("Sun.")):
        session.append(said("user", one))
    answers = said("user", result("Rain."), result("Noon.", "time"), result("Sun."))
    assert contents(session, "gemini-2.0-flash")[1:] == [asked, answers]
    for messages in (
        session.messages("openai-chat"),
        session.context("openai-chat").request["messages"],
    ):
        cities = {c["id"]: c["function"]["arguments"] for c in messages[1]["tool_calls"]}
        pairs = {json.loads(cities[m["tool_call_id"]])["city"]: m["content"] for m in messages[2:]}
        assert pairs == {"Busan": "Rain.", "Seoul": "Noon.", "Jeju": "Sun."}


def test_calls_from_elsewhere_are_signed_for_gemini_3_and_images_placed_by_model(session):
    uses = [{"type": "tool_use", "id": id, "name": "look", "input": {}} for id in "ab"]
    source = {"type": "base64", "media_type": "image/png", "data": b64(png())}
    results = [
        {"type": "tool_result", "tool_use_id": "b", "content": "Down.", "is_error": True},
        {
            "type": "tool_result",
            "tool_use_id": "a",
            "content": [{"type": "image", "source": source}],
        },
    ]
    session.append([said("user", "Go."), {"role": "assistant", "content": uses}])
    session.append({"role": "user", "content": results})
    image = {"inlineData": {"mimeType": "image/png", "data": b64(png())}}

    _, asked, answered = contents(session)
    assert [part.get("thoughtSignature") for part in asked["parts"]] == [UNSIGNED, None]
    first, second = (part["functionResponse"] for part in answered["parts"])
    assert first["parts"] == [image]
    assert second == {"id": "b", "name": "look", "response": {"error": "Down."}}

    _, asked, _, attached = contents(session, "gemini-2.5-flash")
    assert "thoughtSignature" not in asked["parts"][0]
    assert attached["parts"][1:] == [image]
    assert session.messages("gemini")[2]["parts"][0]["functionResponse"]["name"] == "look"


def test_media_crosses_formats_and_a_drawn_image_goes_back(session):
    image = types.Part.from_bytes(data=png() + b"\xfb\xff\xfe" * 3, mime_type="image/png")
    uploaded = types.Part.from_uri(file_uri="gs://bucket/a.pdf", mime_type="application/pdf")
    dumped = [part.model_dump(mode="json", exclude_none=True) for part in (image, uploaded)]
    history = [said("user", *dumped), said("model", dumped[0]), said("user", "Bluer.")]
    session.append(history)
    assert contents(session) == history
    shown, note = session.context("anthropic").request["messages"][0]["content"]
    assert shown["source"]["data"] == b64(image.inline_data.data)
    assert note["text"] == "[document not shown: gs://bucket/a.pdf]"


def test_a_result_that_holds_a_ref_is_sent_as_text(session):
    schema = {"functionResponse": {"name": "look", "response": {"a": {"$ref": "#/b"}}}}
    session.append([said("user", "Go."), said("model", call("Busan")), said("user", schema)])
    assert contents(session)[2] == said("user", result('{"a": {"$ref": "#/b"}}'))


def test_tools_convert_both_ways(session):
    schema = types.Schema(
        type="OBJECT", properties={"to_city": {"type": "STRING", "nullable": True}}
    )
    declared = [types.FunctionDeclaration(name=name, parameters=schema) for name in ("a", "b")]
    session.append(said("user", "Go."))
    tools = session.context("anthropic", tools=[types.Tool(function_declarations=declared)])
    expected = {"type": "object", "properties": {"to_city": {"type": ["string", "null"]}}}
    assert [tool["input_schema"] for tool in tools.request["tools"]] == [expected] * 2
    back = session.context("gemini", tools=[*tools.request["tools"], {"google_search": {}}])
    functions = [{"name": name, "parametersJsonSchema": expected} for name in ("a", "b")]
    assert back.request["config"]["tools"] == [
        {"functionDeclarations": functions},
        {"google_search": {}},
    ]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"role": "model", "parts": ["Hi"]}, r"parts\[0\] is a string"),
        (said("user", call("Busan")), "only an assistant"),
        (said("model", {"functionCall": {"args": {}}}), "name is missing"),
        (said("user", {"txet": "Hi"}), "no format reads"),
        (said("user", {"text": "Hi", **result("x")}), "a part of its own"),
        ({"candidates": [{"content": said("model", "Hi")}]}, "one event of a stream"),
    ],
)
def test_a_malformed_message_is_refused(session, message, cause):
    with pytest.raises(tk.InputError, match=cause):
        session.append(message)


@pytest.mark.parametrize(
    ("history", "rule"),
    [
        ([said("model", call("A")), said("user", result("x"))], "missing a thought_signature"),
        ([said("model", call("A"), call("B")), said("user", result("x"))], "has no response"),
        ([said("user", result("x"))], "answers no open call"),
        ([said("model", "Hi")], "must be the user's"),
        ([said("assistant", "Hi")], "unknown role"),
        ([said("user")], "must not be empty"),
    ],
)
def test_the_rules_refuse(history, rule):
    assert rule in str(violations("gemini", {"contents": [said("user", "Go."), *history]}))


def test_a_request_splats_into_the_sdk_and_a_stream_is_appended(session, serve):
    step = Reply(
        "Let me look that up.", calls=[ToolCall("look", {"city": "Busan"})], thinking="Hm."
    )
    server = serve([step, "Sunny."])
    tools = [{"name": "look", "input_schema": {"type": "object"}}]
    session.append({"role": "user", "content": "Weather?"})
    with genai.Client() as client:
        request = session.context("gemini", system="Be brief.", tools=tools).request
        session.append(list(client.models.generate_content_stream(model=MODEL, **request)))
        session.append(said("user", result("Sun.")))
        session.append(client.models.generate_content(model=MODEL, **session.context().request))
    first, second = server.requests
    streamed = types.Content(**first.response["candidates"][0]["content"])
    assert types.Content(**second.body["contents"][1]) == streamed
    assert second.body["systemInstruction"]["parts"] == [{"text": "Be brief."}]
    assert session.messages("gemini")[-1] == said("model", "Sunny.")


@pytest.mark.parametrize("name", [MODEL, "gemini-2.5-flash"])
@pytest.mark.parametrize("way", ["run", "stream", "run_async", "stream_async"])
def test_the_agent_runs_parallel_calls(serve, name, way):
    calls = [ToolCall("look", {"city": city}) for city in ("Busan", "Jeju")]
    server = serve([Reply(calls=calls, thinking="Both."), "Sunny in both."])
    agent = tk.Agent(tk.Model(f"google:{name}", temperature=0), tools=[look])

    async def run_async():
        async with tk.open_async(":memory:") as store:
            session = await store.session("chat")
            if way == "run_async":
                return await agent.run(session, "Weather?")
            return [e async for e in agent.stream(session, "Weather?")][-1].reply

    with tk.open(":memory:") as store:
        if way == "run":
            reply = agent.run(store.session("chat"), "Weather?")
        elif way == "stream":
            reply = list(agent.stream(store.session("chat"), "Weather?"))[-1].reply
        else:
            reply = asyncio.run(run_async())
    assert (reply.text, reply.stop) == ("Sunny in both.", "finished")
    body = server.requests[-1].body
    assert body["generationConfig"]["temperature"] == 0
    answers = [part["functionResponse"] for part in body["contents"][-1]["parts"]]
    assert [a["response"]["output"] for a in answers] == ["Sunny in Busan.", "Sunny in Jeju."]
    assert ["id" in answer for answer in answers] == [name == MODEL] * 2


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(
    ("raw", "stop"),
    [
        ({"promptFeedback": {"blockReason": "SAFETY"}}, "refused"),
        ({"candidates": [{"finishReason": "MODEL_ARMOR"}]}, "refused"),
        (response("Once", reason="MAX_TOKENS"), "cut_off"),
        (response(reason="MALFORMED_FUNCTION_CALL"), "cut_off"),
    ],
)
def test_how_a_reply_ends(session, serve, raw, stop, streams):
    serve([Reply(raw=raw), "OK"])
    agent = tk.Agent(tk.Model(f"google:{MODEL}"))
    reply = list(agent.stream(session, "Hi"))[-1].reply if streams else agent.run(session, "Hi")
    assert reply.stop == stop
    assert agent.run(session, "Again").text == "OK"


def test_thinking_and_cached_tokens_are_priced(session, serve):
    usage = {"promptTokenCount": 10_000, "cachedContentTokenCount": 8_000}
    usage |= {"candidatesTokenCount": 100, "thoughtsTokenCount": 900, "totalTokenCount": 11_000}
    serve([Reply(raw=response("Hi", usageMetadata=usage, modelVersion="gemini-2.5-pro"))])
    reply = tk.Agent(tk.Model("google:gemini-2.5-pro")).run(session, "Hi")
    prices = {"gemini-2.5-pro": tk.Prices(input=1.25, output=10, cache_read=0.125)}
    assert reply.cost > 0
    assert (reply.usage.input, reply.usage.output, reply.usage.cache_read) == (10_000, 1_000, 8_000)
    cost = (2_000 * 1.25 + 8_000 * 0.125 + 1_000 * 10) / 1e6
    assert session.usage(prices=prices).cost == pytest.approx(cost)


def test_errors_name_their_cause(session, serve):
    server = serve([Fault(status=403)], window=200)
    agent = tk.Agent(tk.Model(f"google:{MODEL}"))
    with pytest.raises(tk.ModelError, match=r"answered 403.*GEMINI_API_KEY"):
        agent.run(session, "Hi")
    with pytest.raises((tk.ContextOverflowError, tk.BudgetError)):
        agent.run(session, "word " * 1_000)
    assert "exceeds the maximum number of tokens" in server.requests[-1].violations[0]
    with pytest.raises(tk.InputError, match="temprature"):
        tk.Agent(tk.Model(f"google:{MODEL}", temprature=0)).run(session, "Hi")
    with pytest.raises(tk.InputError, match="max_output="):
        tk.Model(f"google:{MODEL}", config={"maxOutputTokens": 5})


def test_an_explicit_cache_is_named_and_never_silently_replaces_a_system_prompt(session, serve):
    server = serve()
    model = tk.Model(f"google:{MODEL}", cached_content="cachedContents/abc")
    assert tk.Agent(model).run(session, "Hi").text == "OK"
    assert server.requests[0].body["cachedContent"] == "cachedContents/abc"
    with pytest.raises(tk.InputError, match="cached_content beside system_instruction"):
        tk.Agent(model, system="Be brief.").run(session, "Hi")


def test_one_session_moves_through_all_five_formats_and_back(session, serve):
    names = [f"google:{MODEL}", "anthropic:claude-opus-5", "converse:us.anthropic.claude-opus-5"]
    names += ["openai-chat:gpt-5.6", "openai:gpt-5.6"]
    names += reversed(names[:-1])
    steps = [
        [Reply(calls=[ToolCall("look", {"city": f"City{turn}"})], thinking="Hm."), f"Done {turn}."]
        for turn in range(len(names))
    ]
    server = serve([step for pair in steps for step in pair])
    for turn, name in enumerate(names):
        assert tk.Agent(tk.Model(name), tools=[look]).run(session, "Next?").text == f"Done {turn}."
        sent = json.dumps(server.requests[-1].body)
        assert all(f"Sunny in City{earlier}." in sent for earlier in range(turn + 1))
    assert not any(request.violations for request in server.requests)
    signature = server.requests[0].response["candidates"][0]["content"]["parts"][1]
    for request in server.requests[1:]:
        is_sent = signature["thoughtSignature"] in json.dumps(request.body)
        assert is_sent == (request.format == "gemini")


def command(*arguments):
    done = subprocess.run([sys.executable, "-m", "threadkeep", *arguments], capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.decode()


def test_check_provider_counts_caches_and_structures(serve):
    def script(request):
        last = request.body["contents"][-1]["parts"][-1]
        if "responseJsonSchema" in request.body.get("generationConfig", {}):
            return '{"total": 5}'
        wants_tool = request.body.get("tools") and "text" in last
        return Reply(calls=[ToolCall("parcel_status", {"parcel": "PX-1"})]) if wants_tool else "OK"

    server = serve(script)
    checks = [f"--only={name}" for name in ("stream", "tools", "count", "structure", "cache")]
    assert "counted" in command("check-provider", f"google:{MODEL}", "--yes", *checks)
    assert not any(request.violations for request in server.requests)


def test_a_count_includes_the_system_prompt_and_tools(session, serve):
    server = serve()
    model = tk.Model(f"google:{MODEL}")
    session.append(said("user", "Hi"))
    tools = [{"name": "look", "input_schema": {"type": "object"}}]
    request = session.context("gemini", system="Be brief. " * 100, tools=tools).request
    assert run_sync(SyncRuntime().count_tokens(model, request)) > 250
    assert server.requests[0].body["tools"] == request["config"]["tools"]


def test_a_saved_call_is_imported_and_replayed(tmp_path):
    history = [said("user", "Go."), said("model", call("Busan")), said("user", result("Sun."))]
    body = {"contents": history, "systemInstruction": said("user", "Be brief.")}
    body["tools"] = [{"functionDeclarations": [{"name": "look"}, {"name": "time"}]}]
    file, store = tmp_path / "calls.jsonl", str(tmp_path / "store.db")
    file.write_text(json.dumps({"id": "trip", "request": body, "response": response("Sunny.")}))
    assert "gemini" in command("replay", str(file), "--json")
    command("import", str(file), "--store", store)
    with tk.open(store) as opened:
        expected = [said("system", "Be brief."), *history, said("model", "Sunny.")]
        assert opened.session("trip").messages("gemini") == expected
