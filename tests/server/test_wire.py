"""What reaches the server over a socket, and what a turn costs it."""

import asyncio
import json
import socket
from collections import Counter
from functools import partial

import pytest

import threadkeep as tk
from tests.server.kit import TOKEN, ok, refusal, said
from threadkeep._admin import tokens
from threadkeep._server.auth.lookups import TokenLookups
from threadkeep._server.settings import MAX_HEAD_BYTES
from threadkeep._storage.port import Put


def exchange(site, *pieces):
    host, port = site.url.removeprefix("http://").split(":")
    with socket.create_connection((host, int(port)), timeout=60) as connection:
        for piece in pieces:
            connection.sendall(piece)
        return connection.makefile("rb").read()


def request(id, *headers):
    body = json.dumps({"id": id})
    lines = ["POST /v1/sessions HTTP/1.1", "Host: here", f"Authorization: Bearer {TOKEN}", *headers]
    return "\r\n".join([*lines, f"Content-Length: {len(body)}", "", body]).encode()


@pytest.mark.parametrize("cut", [0, 30, -12, -3])
def test_an_offer_to_upgrade_is_passed_over_and_the_body_is_read(site, store, cut):
    offer = request("first", "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c")
    answers = exchange(site, offer[:cut], offer[cut:] + request("second", "Connection: close"))
    assert answers.count(b"HTTP/1.1 200") == 2
    assert {info.id for info in store.sessions()} == {"first", "second"}


def test_a_head_without_end_is_refused(site):
    start = b"GET /health HTTP/1.1\r\nX-Long: "
    answer = exchange(site, start.ljust(MAX_HEAD_BYTES + 1, b"a"))
    assert answer.startswith(b"HTTP/1.1 400")
    assert b"path and headers are over" in answer


def test_a_path_of_over_64_kb_keeps_its_query(site, store):
    store.session("가" * 8_000).append([said("one"), said("two", "assistant")])
    path = f"/v1/sessions/{'%EA%B0%80' * 8_000}/messages?at=1"
    head = f"GET {path} HTTP/1.1\r\nAuthorization: Bearer {TOKEN}\r\nConnection: close\r\n\r\n"
    body = exchange(site, head.encode()).partition(b"\r\n\r\n")[2]
    assert json.loads(body)["messages"] == [said("one")]


def counting(store, monkeypatch):
    calls, backend = Counter(), store._db.backend

    def counted(name, real):
        return lambda *given, **options: calls.update([name]) or real(*given, **options)

    for name in ("get", "scan", "commit"):
        monkeypatch.setattr(backend, name, counted(name, getattr(backend, name)))
    return calls


def test_an_append_and_a_request_take_few_calls(site, store, monkeypatch):
    mina = site.user("mina")
    at = f"/v1/sessions/{ok(mina.post('/v1/sessions'))['id']}"
    order = {"format": "openai-chat", "policy": {"recall": 0}, "preview": True}
    for text in ("one", "two"):
        ok(mina.post(f"{at}/messages", json={"message": said(text)}))
        ok(mina.post(f"{at}/context", json=order))
    calls = counting(store, monkeypatch)
    ok(mina.post(f"{at}/messages", json={"message": said("three")}))
    assert calls == {"get": 2, "commit": 1}
    assert "three" in str(ok(mina.post(f"{at}/context", json=order))["request"])
    assert calls.total() <= 7


def test_an_id_that_is_used_again_is_not_its_last_owners(start, any_store, store_url):
    site = start(store=any_store)
    mina = site.user("mina")
    any_store.session("chat", user="mina")
    ok(mina.get("/v1/sessions/chat/messages"))
    with tk.open(store_url) as elsewhere:
        elsewhere.delete("chat")
        elsewhere.session("chat", user="jun").append(said("Jun's"))
    assert refusal(mina.get("/v1/sessions/chat/messages")) == (404, "not_found")
    assert ok(site.user("jun").get("/v1/sessions/chat/messages"))["messages"] == [said("Jun's")]


def test_waiting_tokens_share_a_read_and_a_damaged_one_fails_alone(store, monkeypatch):
    issued = [store.issue_token(f"user {n}").token for n in range(20)]
    lookups = TokenLookups(partial(tokens.rows_of, store._db))

    async def look():
        return await asyncio.gather(*map(lookups.row_of, issued), return_exceptions=True)

    calls = counting(store, monkeypatch)
    assert [*map(tokens.user_of, issued, asyncio.run(look()))] == [f"user {n}" for n in range(20)]
    assert calls == {"get": 1}
    store._db.backend.commit([Put(*tokens.address_of(issued[3]), b"damaged")])
    assert [n for n, row in enumerate(asyncio.run(look())) if type(row) is not bytes] == [3]
