import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.server.kit import TOKEN, ok, refusal, said
from tests.server.test_route_table import rows_of
from tests.waiting import until


def test_tokens_are_hashed_revocable_and_erased_with_their_user(start, any_store):
    first, second = start(store=any_store), start(store=any_store)
    service = first.service("mina")
    kept, revoked, brief = (
        ok(service.post("/v1/tokens", json=body)) for body in ({"label": "app"}, {}, {"ttl": 0.01})
    )
    assert not any(kept["token"][-43:].encode() in row for row in rows_of(any_store).values())
    assert kept["token"] not in service.get("/v1/tokens").text + service.get("/v1/export").text
    assert kept["id"] in [one["id"] for one in any_store.export(user="mina")["tokens"]]

    def works(issued):
        return second.client(issued["token"]).get("/v1/me").is_success

    assert works(revoked)
    ok(service.delete(f"/v1/tokens/{revoked['id']}"))
    until(lambda: not works(brief))
    assert works(kept) and not works(revoked)
    assert refusal(first.client(kept["token"]).post("/v1/tokens")) == (403, "forbidden")
    any_store.erase(user="mina")
    assert not works(kept) and not any(b"mina" in row for row in rows_of(any_store).values())


def test_the_user_header_never_falls_back_to_everyone(site, store):
    store.session("a", user="mina"), store.session("b", user="미나"), store.session("c")
    store.session("d", user="%61")

    def listed(*headers):
        return site.client(TOKEN).get("/v1/sessions", headers=list(headers))

    assert len(ok(listed())["items"]) == 4
    for user, id in (("미나", "b"), ("%61", "d")):
        assert [s["id"] for s in ok(listed(("x-memory-user-id", user.encode())))["items"]] == [id]
    assert refusal(listed(("x-memory-user-id", "")))[0] == 400
    assert refusal(listed(("x-memory-user-id", "a"), ("x-memory-user-id", "mina")))[0] == 400
    assert refusal(site.service("mina").get("/v1/sessions/c"))[0] == 404
    assert refusal(site.service().post("/v1/erase")) == (400, "invalid_input")
    assert refusal(site.service().get("/v1/sessions?user=mina")) == (400, "invalid_input")


def test_a_user_cannot_probe_with_ids_or_keys(start):
    site = start(user_edits=True)
    mina, jun = site.user("mina"), site.user("jun")
    hers, again, his = (ok(c.post("/v1/sessions", json={"key": "k"})) for c in (mina, mina, jun))
    assert hers == again and hers["id"] != his["id"]
    packet = ok(jun.post(f"/v1/sessions/{his['id']}/handover", json={"goal": "Look."}))
    for path, body in (
        ("/v1/sessions", {}),
        (f"/v1/sessions/{his['id']}/forks", {}),
        ("/v1/resume", {"packet": packet}),
    ):
        taken, free = (jun.post(path, json={**body, "id": id}) for id in (hers["id"], "free"))
        assert refusal(taken) == (403, "forbidden") and taken.text == free.text
    assert refusal(jun.get(f"/v1/sessions/{hers['ref']}"))[0] == 404


def test_a_packet_reaches_neither_another_user_nor_the_servers_machine(start, store, tmp_path):
    site = start(user_edits=True)
    session = store.session("hers", user="mina")
    session.append(said("Rebook flight KE123."))
    packet = ok(site.service().post("/v1/sessions/hers/handover"))
    jun = site.user("jun")
    assert refusal(jun.post("/v1/resume", json={"packet": packet})) == (403, "forbidden")
    seen = ok(jun.post("/v1/verify", json={"packet": packet}))
    store.delete("hers")
    assert seen == ok(jun.post("/v1/verify", json={"packet": packet})) and not seen["checked"]

    file = tmp_path / "file"
    probing = {
        **packet,
        "user": "jun",
        "artifacts": [{"path": str(file), "sha256": "0" * 64}],
        "conditions": [
            {"check": "exists", "arguments": {"path": str(file)}},
            {"check": "env", "arguments": {"name": "AWS_DEFAULT_REGION"}},
        ],
    }
    absent = jun.post("/v1/resume", json={"packet": probing})
    file.touch()
    assert jun.post("/v1/resume", json={"packet": probing}).text == absent.text
    assert len(absent.json()["error"]["problems"]) == 3


def test_users_read_only_the_shared_scopes_that_were_opened(start, store):
    store.memory(scope="team").remember("Lunch is at noon.")
    store.memory(scope="board").remember("Lunch is cancelled.")
    mina = start(shared_scopes=["team"], user_edits=True).user("mina")
    at = f"/v1/sessions/{ok(mina.post('/v1/sessions'))['id']}"
    ok(mina.post(f"{at}/messages", json={"message": said("When is lunch?")}))

    def reads(scope):
        policy = {"scopes": [scope]}
        yield mina.get("/v1/memory/items", params={"scope": scope})
        yield mina.post("/v1/memory/recall", json={"query": "lunch", **policy})
        yield mina.post(f"{at}/context", json={"format": "anthropic", "policy": policy})

    assert all("noon" in answer.text for answer in reads("team"))
    assert {refusal(answer) for answer in [*reads("board"), *reads("none")]} == {(403, "forbidden")}
    assert refusal(mina.post("/v1/memory/items?scope=team", json={"text": "No lunch."}))[0] == 403


def test_size_and_nesting(start):
    site = start(max_body=200_000)
    client = site.service()
    ok(client.post("/v1/sessions", json={"id": "s"}))

    def patch(content):
        return client.patch("/v1/sessions/s/state", content=content)

    assert refusal(patch(iter([b" " * 70_000] * 3))) == (413, "too_large")
    for bad in (b'{"a":' + b"[" * 100_000, b'{"a":NaN}', b'{"a":1e999}', b"\xff", b"[]", b""):
        assert refusal(patch(bad)) == (400, "invalid_input")
    assert "nested" in patch(b'{"a":"\\\\","b":' + b"[" * 200 + b"]" * 200 + b"}").text
    ok(patch(b'{"a":"\\"' + b"[" * 100_000 + b'","b":[' + b"[]," * 500 + b"0]}"))

    with socket.create_connection(("127.0.0.1", int(site.url.rpartition(":")[2]))) as raw:
        raw.sendall(
            f"POST /v1/sessions HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {TOKEN}\r\n"
            "Content-Length: 999999999\r\n\r\n".encode()
        )
        assert raw.recv(12) == b"HTTP/1.1 413"


def test_one_users_rate_does_not_hold_up_another(start):
    site = start(rate=1)
    mina, jun = site.user("mina"), site.user("jun")
    refused = until(lambda: (answer := mina.get("/v1/me")).is_error and answer)
    assert (refusal(refused), refused.headers["retry-after"]) == ((429, "rate_limited"), "1")
    ok(jun.get("/v1/me"))
    until(lambda: mina.get("/v1/me").is_success)


def test_wrong_tokens_are_limited_before_the_store_and_lock_nobody_out(start, store, monkeypatch):
    site = start(rate=1)
    mina, token = site.user("mina"), site.token("jun")
    ok(mina.get("/v1/me"))
    looked_up, get = [], store._db.get_many
    monkeypatch.setattr(store._db, "get_many", lambda rows: looked_up.append(rows) or get(rows))
    guesser = site.client(token[:-4] + "0000")
    statuses = [guesser.get("/v1/me").status_code for _ in range(40)]
    assert set(statuses) == {401, 429} and len(looked_up) == statuses.count(401)
    ok(mina.get("/v1/me")), ok(site.service().get("/v1/me"))
    posing = site.client(token, {"x-memory-user-id": "mina"})
    until(lambda: posing.get("/v1/me").status_code == 403)
    until(lambda: "Over 1 requests" in posing.get("/v1/me").text)


def test_a_request_shows_a_user_nothing_from_a_closed_scope(start, store):
    site = start(user_edits=True)
    store.memory(scope="board").remember("Lunch is cancelled.")
    service, mina, at = site.service("mina"), site.user("mina"), "/v1/sessions/s"
    store.session("s", user="mina").append(said("When is lunch?"))
    order = {"format": "anthropic", "policy": {"scopes": ["board"]}}
    built = ok(service.post(f"{at}/context", json=order))
    assert "cancelled" in str(built)
    ok(service.post(f"{at}/context", json={"format": "anthropic"}))
    fork = f"/v1/sessions/{ok(mina.post(f'{at}/forks'))['id']}"
    for body in ({}, {"at": built["head"]}, {"format": "anthropic", "preview": True}):
        for session in (at, fork):
            assert refusal(mina.post(f"{session}/context", json=body)) == (403, "forbidden")
    reply = ok(service.post(f"{at}/messages", json={"message": said("Noon.", "assistant")}))["seq"]
    assert refusal(mina.get(f"/inspector/sessions/s/requests/{reply}")) == (403, "forbidden")
    others = mina.get("/v1/export"), mina.get(f"{at}/entries"), mina.post(f"{at}/handover")
    assert not any("cancelled" in str(ok(answer)) for answer in others)


def test_one_users_slow_requests_do_not_hold_up_another(site, store, monkeypatch):
    mina, jun, go = site.user("mina"), site.user("jun"), threading.Event()
    exported = store.export(user="mina")
    monkeypatch.setattr(store, "export", lambda user: go.wait(120) and exported)
    with ThreadPoolExecutor(50) as pool:
        slow = [pool.submit(mina.get, "/v1/export") for _ in range(50)]
        try:
            metrics = site.service()
            until(lambda: "requests_in_flight 51.0" in metrics.get("/metrics").text)
            ok(jun.get("/v1/me"))
        finally:
            go.set()
    assert all(one.result().is_success for one in slow)


@pytest.mark.parametrize("fault", [None, RuntimeError])
def test_logs_hold_no_token_and_no_text(site, store, caplog, monkeypatch, fault):
    caplog.set_level(logging.DEBUG, "threadkeep"), caplog.set_level(logging.INFO, "uvicorn")
    token, text = site.token("mina"), "quok" + "ka"
    mina = site.client(token)

    def fail(*arguments, **options):
        raise fault(text)

    if fault:
        monkeypatch.setattr(store, "memory", fail)
    recall = mina.post("/v1/memory/recall", json={"query": text})
    assert recall.status_code == (500 if fault else 200) and text not in recall.text
    (
        mina.get(f"/v1/sessions/{text}"),
        mina.get(f"/{text}?access_token={token}"),
        mina.post("/v1/resume", content=text),
    )
    until(lambda: "POST /v1/resume 400" in caplog.text)
    assert ("Unexpected RuntimeError" in caplog.text) == bool(fault)
    ours = "".join(caplog.handler.format(r) for r in caplog.records if "http" not in r.name)
    assert not any(secret in ours for secret in (text, token, TOKEN))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_body_is_read_and_measured_alike_in_any_unicode_encoding(site, store, encoding):
    def patch(text):
        return site.service().patch("/v1/sessions/a/state", content=text.encode(encoding))

    session = store.session("a")
    # In UTF-16, one byte of this letter is a quote.
    ok(patch('{"a": "\u2200' + "[" * 200 + '"}'))
    assert session.state["a"] == "\u2200" + "[" * 200
    assert "The body is nested" in patch('{"\u2200": ' + "[" * 200 + "]" * 200 + "}").text
