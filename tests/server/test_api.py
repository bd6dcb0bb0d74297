import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest

import threadkeep as tk
from tests.server.kit import escaped, ok, refusal, said
from tests.waiting import until
from threadkeep._storage import keys


@pytest.fixture
def mina(site):
    return site.service("mina")


@pytest.fixture
def at(mina):
    ok(mina.post("/v1/sessions", json={"id": "trip"}))
    return "/v1/sessions/trip"


def post(client, path, value):
    return client.post(path, content=json.dumps(value))  # escapes lone surrogates


def pages(client, path, **query):
    cursor = {}
    while True:
        page = ok(client.get(path, params=query | cursor))
        yield from page["items"]
        if page["cursor"] is None:
            return
        cursor = {"cursor": page["cursor"]}


def test_ids_hold_any_characters(site, store):
    for id in (
        "a/b/messages",
        "여행 42",
        "nul\0",
        "%2F",
        "a?b#c",
        "\ud800",
        " ",
        "..",
        "가" * 5000,
    ):
        client = site.service(id)
        started = ok(post(client, "/v1/sessions", {"id": id}))
        assert (started["id"], started["user"]) == (id, id)
        for ref in {started["ref"], started["ref"] if id == ".." else escaped(id)}:
            ok(post(client, f"/v1/sessions/{ref}/messages", {"message": said("Hi."), "key": id}))
        assert store.session(id, user=id).messages() == [said("Hi.")]
        assert ok(site.user(id).get("/v1/me")) == {"user": id, "is_service": False}
    longest = ok(post(site.service(), "/v1/sessions", {"id": "😀" * 100_000}))
    assert ok(site.service().get(f"/v1/sessions/{longest['ref']}")) == longest
    assert refusal(site.service().get("/v1/sessions/%FF")) == (400, "invalid_input")


def test_messages_come_back_verbatim(mina, at, store):
    block = {"z": 1.5, "type": "text", "\udc00": [2**70, None, "a\ud83d\0"], "text": "Hi."}
    message = {"content": [block, {"text": "깃발 \ud800", "type": "text"}], "role": "user"}
    ok(post(mina, f"{at}/messages", {"message": message}))
    [back] = ok(mina.get(f"{at}/messages"))["messages"]
    assert (
        json.dumps(back) == json.dumps(message) == json.dumps(store.session("trip").messages()[0])
    )


def test_bytes_are_base64_as_on_the_wire(mina, at, store):
    def picture(data):
        return said([{"image": {"format": "png", "source": {"bytes": data}}}, {"text": "This."}])

    store.session("trip").append(picture(b"\x89PNG\xff"))
    ok(mina.post(f"{at}/messages", json={"message": picture("iVBOR/8=")}))
    assert ok(mina.get(f"{at}/messages"))["messages"] == [picture("iVBOR/8=")] * 2
    assert mina.post(f"{at}/context", json={"format": "converse"}).text.count('"iVBOR/8="') == 2


def test_conflicts_and_retries(mina, at):
    def append(text, **options):
        return mina.post(f"{at}/messages", json={"message": said(text), **options})

    with ThreadPoolExecutor(4) as pool:
        assert {ok(one)["seq"] for one in pool.map(lambda _: append("A", key="k"), range(4))} == {1}
    assert refusal(append("B", key="k")) == (409, "conflict")
    late = append("B", expect=0)
    assert (refusal(late), late.json()["error"]["head"]) == ((409, "conflict"), 1)
    assert refusal(append("B", expcet=0)) == (400, "invalid_input")
    assert ok(mina.get(f"{at}/messages")) == {"messages": [said("A")], "lost": [], "head": 1}


def test_context_is_the_librarys(mina, at, store):
    ok(mina.post(f"{at}/messages", json={"message": said("Book a flight to 제주.")}))
    ok(mina.post(f"{at}/pins", json={"text": "Never over $200."}))
    order = {"format": "anthropic", "system": "Help.", "policy": {"budget": 900}, "explain": True}
    built = ok(mina.post(f"{at}/context", json=order))
    direct = store.session("trip").context(
        "anthropic", system="Help.", policy=tk.Policy(budget=900)
    )
    assert (built["request"], built["head"]) == (direct.request, direct.head)
    assert built["explanation"]["budget"] == 900 and "$200" in json.dumps(built["request"])
    tight = mina.post(f"{at}/context", json=order | {"policy": {"budget": 2}})
    assert (refusal(tight), tight.json()["error"]["budget"]) == ((422, "over_budget"), 2)
    assert refusal(mina.post(f"{at}/context", json=order | {"policy": {"bugdet": 2}}))[0] == 400


def test_state_and_edits(mina, at, store):
    ok(mina.patch(f"{at}/state", json={"a/b": [1], "none": None}))
    ok(mina.delete(f"{at}/state/a%2Fb"))
    assert refusal(mina.delete(f"{at}/state/a%2Fb")) == (404, "not_found")
    store.session("trip").state["odd"] = {(1, 2): float("nan"), "day": date(2026, 1, 2)}
    odd = {"(1, 2)": None, "day": "2026-01-02"}
    assert ok(mina.get(f"{at}/state")) == {"none": None, "odd": odd}
    seq = ok(mina.post(f"{at}/messages", json={"message": [said("A"), said("B")]}))["seq"]
    ok(mina.put(f"{at}/entries/{seq - 1}", json={"new": said("C")}))
    ok(mina.delete(f"{at}/entries/{seq}"))
    assert ok(mina.get(f"{at}/messages"))["messages"] == [said("C")]


def test_cursors_visit_everything_once(mina, at, store):
    for number in range(5):
        store.session(f"s{number}", user="mina")
        store.session("trip").append(said(f"Message {number}."))
        store.memory("mina").remember(f"Owns locker {number}.")
    assert len({one["id"] for one in pages(mina, "/v1/sessions", limit=2)}) == 6
    assert [one["seq"] for one in pages(mina, f"{at}/entries", limit=2)] == [1, 2, 3, 4, 5]
    memories = [one["id"] for one in pages(mina, "/v1/memory/items", limit=2)]
    assert memories == [one.id for one in store.memory("mina").list()] and len(memories) == 5


def test_a_cached_session_notices_deletion_elsewhere(site, mina, at, store):
    ok(mina.post(f"{at}/messages", json={"message": said("Old.")}))
    store.delete("trip")
    assert refusal(mina.post(f"{at}/messages", json={"message": said("Late.")}))[0] == 404
    store.session("trip", user="jun").append(said("Jun's."))
    assert refusal(mina.get(f"{at}/messages"))[0] == 404
    assert ok(site.service("jun").get(f"{at}/messages"))["messages"] == [said("Jun's.")]


def test_memory(mina, at):
    def recalled():
        hits = ok(mina.post("/v1/memory/recall", json={"query": "peanuts"}))["items"]
        return {hit["text"] for hit in hits}

    ok(mina.post(f"{at}/messages", json={"message": said("I grow peanuts.")}))
    item = ok(mina.post("/v1/memory/items", json={"text": "Allergic to peanuts."}))
    path = f"/v1/memory/items/{item['id']}"
    ok(mina.patch(path, json={"text": "Avoids peanuts."}))
    assert recalled() == {"I grow peanuts.", "Avoids peanuts."}
    assert ok(mina.delete(path))["ids"] == [path.rpartition("/")[2]]
    ok(mina.post("/v1/memory/forget", json={"session": "trip", "seq": 1}))
    assert recalled() == set()


def test_a_korean_key_is_the_same_in_the_header_and_the_body(site):
    mina = site.user("mina")
    path = f"/v1/sessions/{ok(mina.post('/v1/sessions', json={}))['id']}/messages"
    first = ok(mina.post(path, json={"message": said("Hi."), "key": "주문-1"}))
    headers = {"Idempotency-Key": "주문-1".encode()}
    assert ok(mina.post(path, json={"message": said("Hi.")}, headers=headers)) == first


def test_a_load_balancer_may_probe_with_head(site):
    assert [site.user("mina").head(path).status_code for path in ("/health", "/ready")] == [200] * 2


def test_handover_and_forks_are_safe_to_retry(start):
    site = start(user_edits=True)
    mina = site.user("mina")
    at = f"/v1/sessions/{ok(mina.post('/v1/sessions'))['id']}"
    ok(mina.post(f"{at}/messages", json={"message": said("Rebook flight KE123.")}))
    ok(mina.post(f"{at}/pins", json={"text": "Aisle seats only."}))
    fork, again = (ok(mina.post(f"{at}/forks", json={"at": 1, "key": "k"})) for _ in range(2))
    assert fork == again and fork["head"] == 1
    assert refusal(mina.post(f"{at}/forks", json={"at": 2, "key": "k"}))[0] == 409
    packet = ok(mina.post(f"{at}/handover", json={"goal": "Rebook."}))
    assert ok(mina.post("/v1/verify", json={"packet": packet}))["ok"]
    [id] = {
        ok(mina.post("/v1/resume", json={"packet": packet, "key": "k"}))["id"] for _ in range(2)
    }
    assert ok(mina.get(f"/v1/sessions/{id}/received")) == packet
    assert ok(mina.get(f"/v1/sessions/{id}/pins"))["items"][0]["text"] == "Aisle seats only."


def test_readiness_checks_share_one_read_of_a_slow_store(site, store, monkeypatch):
    reads, answer, backend = [], threading.Event(), store._db.backend
    get, metrics = backend.get, site.app.state.service.metrics

    def slowly(rows):
        if rows == [(keys.SETTINGS, keys.RETENTION)]:
            reads.append(answer.wait(60))
        return get(rows)

    monkeypatch.setattr(backend, "get", slowly)
    with ThreadPoolExecutor(40) as pool:
        asked = [pool.submit(site.client().get, "/ready") for _ in range(40)]
        until(lambda: metrics.registry.get_sample_value("threadkeep_requests_in_flight") == 40)
        ok(site.service().get("/v1/sessions"))  # they have left it a thread
        answer.set()
    assert all(ok(one.result()) for one in asked) and reads == [True]


def test_health_and_description(site, store):
    nobody = site.client()
    assert ok(nobody.get("/health")) == ok(nobody.get("/ready")) == {"status": "ok"}
    page = nobody.get("/docs").text
    assert "POST /v1/sessions/{session}/messages" in page and "//" not in page
    assert 'route="/ready",status="200"} 1.0' in site.service().get("/metrics").text
    assert refusal(site.service().put("/v1/me")) == (405, "method_not_allowed")
    store.close()
    assert nobody.get("/ready").is_server_error and ok(nobody.get("/health"))
