"""A chat's sidebar, history and edit button, and the operator's search and spend, over HTTP."""

import json
from base64 import b64encode

import pytest

from tests.cli.kinds import CHATGPT
from tests.cli.test_kinds import zipped
from tests.log.test_ledger import response
from tests.server.kit import ok, refusal, said

FORBIDDEN = (403, "forbidden")


@pytest.fixture(autouse=True)
def _chats(store):
    for id, user, private in (("a", "mina", False), ("b", "jun", False), ("c", "mina", True)):
        session = store.session(id, user=user, private=private)
        session.append([said("My kettle leaks."), response(), said("Thanks.")], at="2026-12-03")


def test_a_user_renames_and_archives_but_sets_no_metadata(site):
    mina, service = site.user("mina"), site.service()
    ok(service.patch("/v1/sessions/a", json={"metadata": {"plan": "free"}}))
    ok(mina.patch("/v1/sessions/a", json={"title": "주전자", "archived": True}))
    assert refusal(mina.patch("/v1/sessions/a", json={"metadata": {"plan": "gold"}})) == FORBIDDEN
    [listed] = ok(mina.get("/v1/sessions?archived=true"))["items"]
    assert (listed["title"], listed["metadata"]) == ("주전자", {"plan": "free"})
    assert ok(mina.get("/v1/sessions?archived=false"))["items"] == []
    assert ok(mina.patch("/v1/sessions/a", json={"title": None}))["title"] is None


def test_history_and_rewind(site):
    mina, path = site.user("mina"), "/v1/sessions/a"
    last = ok(mina.get(f"{path}/history?limit=2"))
    assert [(one["seq"], one["role"]) for one in last["items"]] == [(2, "assistant"), (3, "user")]
    [first] = ok(mina.get(f"{path}/history", params={"cursor": last["cursor"]}))["items"]
    assert first["text"] == "My kettle leaks."
    assert refusal(mina.post(f"{path}/rewind", json={"seq": 2})) == FORBIDDEN
    ok(site.service().post(f"{path}/rewind", json={"seq": 2, "expect": 3}))
    assert ok(mina.get(f"{path}/history"))["items"] == [first]


def test_search_and_usage_are_the_operators(site):
    mina = site.user("mina")
    for path in ("/v1/search?query=kettle", "/v1/usage"):
        assert refusal(mina.get(path)) == FORBIDDEN
    assert [one["session"] for one in ok(mina.get("/v1/export"))["ledger"]] == ["a"]
    found = ok(site.service("mina").get("/v1/search?query=kettle"))["items"]
    assert [one["session"]["id"] for one in found] == ["c", "a"]
    rows = ok(site.service().get("/v1/usage?by=month,user&since=2026-12-01"))["items"]
    assert [(row["month"], row["user"], row["calls"]) for row in rows] == [
        ("2026-12", "jun", 1),
        ("2026-12", "mina", 2),
    ]


def test_the_operator_imports_a_users_export(site, store):
    def upload(client, content, **more):
        return client.post("/v1/import", json={"data": b64encode(content).decode(), **more})

    export, plain = zipped({"conversations.json": [CHATGPT]}), json.dumps([said("Hi")]).encode()
    assert refusal(upload(site.user("mina"), export)) == FORBIDDEN
    answer = ok(upload(site.service("mina"), export, app="trips"))
    assert answer["files"][0]["kinds"] == {"ChatGPT": 1} and answer["items"][0]["added"] == 7
    assert store.session("g1", user="mina", app="trips").info().title == CHATGPT["title"]
    added = [ok(upload(site.service(who), plain))["items"] for who in ("mina", "jun", "jun")]
    assert [(one["user"], one["added"]) for [one] in added] == [("mina", 1), ("jun", 1), ("jun", 0)]
    refused = upload(site.service("mina"), b'{"a": 1}')
    assert refused.status_code == 400
    assert refused.json()["error"]["message"].startswith("the file, line 1")
