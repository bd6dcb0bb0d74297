"""What passes through unchanged, who may call, and how calls end. The upstream is written here."""

import gzip
import json
import logging
import threading

import pytest

import threadkeep as tk
from tests.gateway.kit import (
    CHAT,
    KEY,
    TOKEN,
    gateway,
    plain_client,
    running,
    user,
    written_upstream,
)
from tests.waiting import until
from threadkeep._cli.serving import gateway_settings
from threadkeep._providers.openai_responses.wire import ResponsesWire
from threadkeep._server.app import create_app
from threadkeep._server.settings import Settings
from threadkeep.testing import ScriptedModel

HI = {"model": "gpt-4o", "messages": [user("Hi")]}
EVENTS = {"content-type": "text/event-stream"}
REPLY = {"choices": [{"message": {"role": "assistant", "content": "OK"}, "finish_reason": "stop"}]}


def frame(event):
    return f"data: {json.dumps(event)}\r\n\r\n".encode()


def chunk(text, reason=None):
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": reason}
    return frame({"object": "chat.completion.chunk", "choices": [choice]})


@pytest.fixture
def wired(store):
    with (
        written_upstream() as site,
        gateway(store, f"{site.url}/base", max_body=10_000) as url,
        plain_client(url) as site.http,
    ):
        site.answer = lambda _: (200, {}, [json.dumps(REPLY).encode()])
        yield site


def history(store):
    return [entry for info in store.sessions() for entry in store.session(info.id).history()]


def test_unknown_parameters_headers_and_routes_pass_through(wired):
    raw = b'{ "choices": [{"message": {"role": "assistant"}, "finish_reason": "stop"}], "new": 1 }'
    wired.answer = lambda _: (200, {"content-encoding": "gzip"}, [gzip.compress(raw)])
    body, headers = {**HI, "novel": {"a": [1, None]}}, {"x-novel": "1", "x-threadkeep-app": "a"}
    assert wired.http.post(f"{CHAT}?api-version=a%2Fb", json=body, headers=headers).content == raw
    [seen] = wired.seen
    assert (seen.path, json.loads(seen.body)) == (
        "/base/v1/chat/completions?api-version=a%2Fb",
        body,
    )
    assert (seen.headers["x-novel"], seen.headers["authorization"]) == ("1", f"Bearer {KEY}")
    assert seen.headers["host"] == wired.host
    assert "threadkeep" not in str(seen.headers)
    for method, path, content in (("GET", "/v1/models/a%2Fb", b""), ("POST", "/v1/files", b"\xff")):
        assert wired.http.request(method, f"/up{path}", content=content).content == raw
        assert (wired.seen[-1].path, wired.seen[-1].body) == (f"/base{path}", content)


@pytest.mark.parametrize(
    "body",
    [b"{", b"[]", b"[" * 5000, b'{"messages": [{"role": "x"}]}', b'{"messages": []}', b"{}"],
    ids=range(6),
)
def test_a_request_that_cannot_be_read_is_the_upstreams_to_judge(wired, store, body):
    answer = wired.http.post(CHAT, content=body)
    assert (answer.headers["x-threadkeep-logged"], wired.seen[0].body) == ("false", body)
    assert list(store.sessions()) == []


def test_the_providers_error_arrives_as_it_was(wired):
    headers = {"retry-after": "7", "x-request-id": "req_1", "content-type": "text/html"}
    wired.answer = lambda _: (429, headers, [b"<p>Too many tokens</p>"])
    answer = wired.http.post(CHAT, json=HI)
    assert (answer.status_code, answer.text, len(wired.seen)) == (429, "<p>Too many tokens</p>", 1)
    assert headers.items() <= dict(answer.headers).items()
    assert "x-threadkeep-error" not in answer.headers


def test_a_stream_passes_as_it_arrives_and_is_durable_before_its_end(wired, store):
    go_on = threading.Event()
    sent = [b": hello\n\n", chunk("Hel"), chunk("lo", "stop"), b"data: [DONE]\n\n"]

    def chunks():
        yield from (sent[0], sent[1][:9], sent[1][9:])
        assert go_on.wait(60)
        yield from sent[2:]

    wired.answer, got = lambda _: (200, EVENTS, chunks()), b""
    with wired.http.stream("POST", CHAT, json=HI) as answer:
        for piece in answer.iter_raw():
            got += piece
            if b"Hel" in got:
                go_on.set()
            if b"stop" in got:
                assert history(store)[-1].text == "Hello"
    assert got == b"".join(sent)


def test_a_client_that_leaves_cancels_the_call_and_the_part_is_kept(wired, store):
    closed = threading.Event()

    def chunks(handler):
        message = {"role": "assistant", "usage": {"input_tokens": 12, "output_tokens": 1}}
        yield frame({"type": "message_start", "message": message})
        block = {"type": "text", "text": "Once upon"}
        yield frame({"type": "content_block_start", "index": 0, "content_block": block})
        handler.rfile.read(1)
        closed.set()

    wired.answer = lambda handler: (200, EVENTS, chunks(handler))
    with wired.http.stream("POST", "/up/v1/messages", json=HI) as answer:
        next(line for line in answer.iter_lines() if "Once" in line)
    assert closed.wait(60)
    [part] = until(lambda: history(store)[1:])
    assert (part.text, part.incomplete, part.usage.input) == ("Once upon", True, 12)


def test_an_overflow_that_opens_a_stream_is_tried_again(wired):
    def events(handler):
        yield frame({"type": "response.created", "response": {"id": f"r{len(wired.seen)}"}})
        failed = {"status": "failed", "error": {"code": "context_length_exceeded"}}
        if len(wired.seen) == 1:
            yield frame({"type": "response.failed", "response": failed})
        else:
            yield frame({"type": "response.completed", "response": {"id": "r2", "output": []}})

    wired.answer = lambda handler: (200, EVENTS, events(handler))
    said = [{"role": role, "content": "word " * 200} for role in ["user", "assistant"] * 4]
    body, once = {"input": [*said, user("Hi")]}, {"idempotency-key": "1"}
    text = wired.http.post("/up/v1/responses", json=body, headers=once).text
    assert [call.headers["idempotency-key"] for call in wired.seen] == ["1", None]
    assert "r1" not in text and "failed" not in text and text.count("r2") == 2
    assert len(wired.seen[1].body) < len(wired.seen[0].body)


def test_a_reply_that_cannot_be_stored_never_ends_as_a_whole_one(wired, store):
    def chunks():
        yield chunk("Hel")
        store.close()
        yield chunk("lo", "stop")

    wired.answer = lambda _: (200, EVENTS, chunks())
    text = wired.http.post(CHAT, json=HI).text
    assert "stop" not in text and "threadkeep gateway: The store" in text


def test_our_errors_come_in_each_providers_shape(wired, store):
    store.close()
    body = {**HI, "input": "Hi", "contents": [{"parts": [{"text": "Hi"}]}]}
    for path, keys in (
        ("/v1/responses", {"message", "type", "param", "code"}),
        ("/v1/messages", {"message", "type"}),
        ("/v1beta/models/m:generateContent", {"message", "code", "status"}),
    ):
        answer = wired.http.post(f"/up{path}", json=body)
        error = answer.json()["error"]
        assert (answer.status_code, set(error)) == (500, keys)
        assert error["message"].startswith("threadkeep gateway: ")
    assert wired.seen == []


def test_nothing_in_a_request_chooses_where_the_key_goes(wired):
    wired.answer = lambda _: (307, {"location": f"http://{wired.host}/elsewhere"}, [])
    for path in (CHAT, "/up/v1/models"):
        answer = wired.http.post(path, json=HI)
        assert (answer.status_code, "location" in answer.headers) == (502, False)
    assert wired.http.get("/up/%2e%2e/elsewhere").status_code == 400
    assert "/up" in wired.http.post("/v1/chat/completions", json=HI).json()["error"]["message"]
    wired.http.get(f"/up//{wired.host}/x")
    paths = ["/v1/chat/completions", "/v1/models", f"//{wired.host}/x"]
    assert [seen.path for seen in wired.seen] == [f"/base{path}" for path in paths]


def test_a_foreign_host_or_origin_a_bad_header_and_a_long_body_are_refused(wired):
    for headers, status in (
        ({"host": "example.test"}, 403),
        ({"host": "127.0.0.1.example.test"}, 403),
        ({"origin": "http://example.test"}, 403),
        ({"origin": "null"}, 403),
        ({"x-threadkeep-token": "wrong"}, 401),
        ({"x-threadkeep-user": ""}, 400),
    ):
        assert wired.http.post(CHAT, json=HI, headers=headers).status_code == status
    assert "10,000 bytes" in wired.http.post(CHAT, content=b" " * 10_001).text
    assert wired.seen == []


def test_the_key_is_neither_stored_nor_logged(tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    with tk.open(tmp_path / "s.db") as store, running(store) as run:
        assert run.http.post(f"{CHAT}?key={KEY}", json=HI | {"user": "u"}).is_success
        assert KEY not in str(run.store.session(run.ids()[0]).entries()[1].data)
    ours = [one.getMessage() for one in caplog.records if one.name != "httpx"]  # the test's client
    assert any("/up/openai-chat" in line for line in ours) and KEY not in str(ours)
    assert not any(KEY.encode() in file.read_bytes() for file in tmp_path.iterdir())


def test_a_token_reaches_only_its_own_users_data(start, store):
    run = start(trusts_loopback=False)
    service = {"x-threadkeep-token": TOKEN}
    mina, bo = ({"x-threadkeep-token": store.issue_token(name).token} for name in ("mina", "bo"))
    as_mina, named = {"x-threadkeep-user": "mina"}, {"x-threadkeep-session": "trip"}
    assert run.post([user("Hi")]).status_code == 401
    assert run.post([user("Hi")], bo | as_mina).status_code == 403
    assert run.ask([user("My daughter hates shellfish.")], service | as_mina | named) == "trip"
    for headers, recalls in (
        (mina | as_mina, True),
        (mina, False),
        (bo | named, False),
        (bo | named | {"x-threadkeep-user": "bo"}, False),
    ):
        assert run.post([user("Who hates shellfish?")], headers).is_success
        assert ("daughter" in json.dumps(run.sent)) == recalls
    assert len(run.texts("trip")) == 2

    path, body = "/up/v1/responses", {"model": "gpt-5", "input": "Hi"}
    reply = run.http.post(path, json=body, headers=mina).json()
    after = body | {"previous_response_id": reply["id"]}
    assert run.http.post(path, json=after, headers=mina).is_success
    count, item = len(run.provider.requests), {"id": reply["output"][0]["id"]}
    for answer in (
        run.http.post(path, json=after, headers=bo),
        run.http.post(f"{path}/compact", json=after, headers=bo),
        run.http.post(path, json=body | {"input": [item]}, headers=bo),
        run.http.get(f"{path}/{reply['id']}", headers=bo),
    ):
        assert (answer.status_code, answer.json()["error"]["code"]) == (404, "threadkeep_not_found")
    assert len(run.provider.requests) == count
    listed = run.http.get("/v1/sessions", headers={"authorization": f"Bearer {TOKEN}"})
    assert "trip" in listed.text


def test_a_user_cannot_write_a_history_for_a_hosted_agent_to_act_on(start, store):
    run = start(trusts_loopback=False, target=tk.Agent(ScriptedModel()))
    answer = run.post([user("Hi")], {"x-threadkeep-token": store.issue_token("bo").token})
    assert answer.status_code == 403


def test_the_default_upstreams_are_the_providers():
    assert gateway_settings(None, None, None, False, mounted=True)["upstreams"] == {
        "openai": "https://api.openai.com",
        "anthropic": "https://api.anthropic.com",
        "gemini": "https://generativelanguage.googleapis.com",
    }
    assert gateway_settings(None, None, None, False, mounted=False) == {}


@pytest.mark.parametrize(
    "pair", ["a", "a=localhost:1", "a/b=http://127.0.0.1", "a=http://u:p@127.0.0.1", "v1=http://a"]
)
def test_a_bad_upstream_is_refused_at_the_start(store, pair):
    with pytest.raises(tk.InputError, match="upstream"):
        create_app(store, Settings(**gateway_settings([pair], None, None, False, mounted=True)))


def test_half_an_emoji_and_a_long_number_reach_the_upstream(wired):
    for body in ({**HI, "stop": "cut \ud83d"}, {**HI, "seed": 2**70}):
        assert "x-threadkeep-session" in wired.http.post(CHAT, content=json.dumps(body)).headers
        assert json.loads(wired.seen[-1].body) == body


def test_a_stream_in_a_json_array_passes_as_it_arrives(wired, store):
    def element(text, **more):
        candidate = {"content": {"role": "model", "parts": [{"text": text}]}, **more}
        return json.dumps({"candidates": [candidate]}, indent=2, ensure_ascii=False).encode()

    go_on, got = threading.Event(), b""
    first, last = b"[" + element('안 }"\\'), b"\n,\r\n" + element("{녕", finishReason="STOP")

    def chunks():
        yield from (first[at : at + 1] for at in range(len(first)))
        assert go_on.wait(60)
        yield from (last, b"\n]")

    wired.answer = lambda _: (200, {"content-type": "application/json"}, chunks())
    path, body = "/up/v1beta/models/m:streamGenerateContent", {"parts": [{"text": "Hi"}]}
    with wired.http.stream("POST", path, json={"contents": [body]}) as answer:
        for piece in answer.iter_raw():
            got += piece
            if got == first:
                go_on.set()
            if b"STOP" in got:
                assert history(store)[-1].text == '안 }"\\{녕'
    assert got == first + last + b"\n]"


def test_a_stream_without_a_content_type_is_logged(wired, store):
    wired.answer = lambda _: (200, {}, [chunk("Hello", "stop")])
    assert wired.http.post(CHAT, json={**HI, "stream": True}).content == chunk("Hello", "stop")
    assert history(store)[-1].text == "Hello"


def test_a_stream_that_gives_no_finish_reason_is_saved_before_it_is_done(wired, store):
    done = threading.Event()

    def chunks():
        yield chunk("Hello") + b"data: [DONE]\n\n"
        assert done.wait(60)

    wired.answer = lambda _: (200, EVENTS, chunks())
    with wired.http.stream("POST", CHAT, json=HI) as answer:
        for piece in answer.iter_raw():
            assert b"DONE" not in piece or history(store)[-1].text == "Hello"
            done.set()


def test_a_call_that_the_upstream_drops_names_its_session(wired, store):
    wired.answer = lambda _: (200, {"content-length": "9"}, [])
    answer = wired.http.post(CHAT, json=HI)
    [info] = store.sessions()
    assert (answer.status_code, answer.headers["x-threadkeep-session"]) == (502, info.id)


def test_an_mcp_servers_token_is_sent_and_not_stored(wired, store):
    tool = {"type": "mcp", "server_label": "crm", "server_url": "https://crm.example"}
    tools = [{**tool, "authorization": "secret", "headers": {"x-key": "secret"}}]
    answer = wired.http.post("/up/v1/responses", json={"input": "Hi", "tools": tools})
    assert json.loads(wired.seen[0].body)["tools"] == tools
    session = store.session(answer.headers["x-threadkeep-session"])
    assert session.context().request["tools"] == [tool]


def test_no_event_lists_the_gateways_own_tool():
    tools = [{"type": "function", "name": name} for name in ("look", "read_result")]
    event = {"type": "response.created", "response": {"tools": tools}}
    assert ResponsesWire.splicer("read_result").show(event)["response"]["tools"] == tools[:1]
