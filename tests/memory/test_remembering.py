import asyncio
import inspect
import itertools
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import pytest

import threadkeep as tk
from tests.memory.kit import ask, texts, user

HOMES = [("Lives in Busan", "2024-01-10"), ("Lives in Daegu", "2024-06-10")]


def test_a_memory_and_a_message_are_recalled_with_their_sources(any_store):
    memory = any_store.memory("mina")
    item = memory.remember("Allergic to peanuts.")
    seq = any_store.session("a", user="mina").append(user("No peanuts at dinner"), at="2024-03-01")
    hits = {hit.kind: hit for hit in memory.recall("peanuts")}
    assert (hits["fact"].id, hits["fact"].trust, hits["fact"].session) == (item.id, "caller", None)
    message = hits["message"]
    assert (message.session, message.seq, message.trust, message.at.month) == ("a", seq, "user", 3)
    assert memory.get(item.id) == item
    assert any_store.check().ok


@pytest.mark.parametrize("stored", ["NFC", "NFD"])
def test_korean_is_found_by_any_form(any_store, stored):
    memory = any_store.memory("mina")
    memory.remember(unicodedata.normalize(stored, "회의는 Slack에서 한다"))
    memory.remember("점심은 김밥을 먹는다")
    for query, form in itertools.product(["회의", "회의를", "Slack"], ["NFC", "NFD"]):
        found = memory.recall(unicodedata.normalize(form, query))
        assert texts(found) == ["회의는 Slack에서 한다"]


@pytest.mark.parametrize(
    "order", list(itertools.permutations([*HOMES, ("Lives in Busan", "2024-09-10")]))
)
def test_time_decides_in_whatever_order_statements_arrive(memory, order):
    for text, at in order:
        memory.remember(text, topic="home", at=at)
    held = [texts(memory.list(as_of=f"2024-{month:02}-01")) for month in (1, 3, 7, 10)]
    assert held == [[], ["Lives in Busan"], ["Lives in Daegu"], ["Lives in Busan"]]
    assert texts(memory.list()) == texts(memory.recall("lives")) == ["Lives in Busan"]


def test_the_same_topic_about_someone_else_replaces_nothing(memory):
    memory.remember("Lives in Busan", topic="home")
    memory.remember("Her sister lives in Seoul", topic="home", about="sister")
    assert len(memory.list()) == 2


def test_racing_writers_leave_one_current_statement(any_store):
    memory = any_store.memory("mina")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda n: memory.remember(f"Desk {n}", topic="desk"), range(6)))
    assert (len(memory.list()), len(memory.list(all=True))) == (1, 6)


def test_a_repeat_is_one_memory(memory):
    first = memory.remember("Likes tea.")
    assert memory.remember("likes  TEA").id == first.id
    assert len(memory.list(all=True)) == 1


def test_correcting_retiring_and_restoring_keep_the_history(memory):
    id = memory.remember("Has two cats").id
    memory.correct(id, "Has three dogs")
    assert (texts(memory.recall("dogs")), memory.recall("cats")) == (["Has three dogs"], [])
    assert memory.retire(id).state == "retired"
    assert memory.recall("dogs") == memory.list() == []
    history = memory.restore(id).history
    assert [version.action for version in history] == ["added", "corrected", "retired", "restored"]
    assert history[0].text == "Has two cats"
    assert texts(memory.recall("dogs")) == ["Has three dogs"]


def test_an_expired_memory_leaves_sight_requests_and_then_storage(store, memory, later):
    id = memory.remember("Staying in room 412", ttl=60).id
    assert "412" in ask(store, "Which room am I staying in?")
    later(61)
    assert memory.list(all=True) == memory.recall("412") == []
    assert "412" not in str(store.session("asking").context().request)
    with pytest.raises(tk.NotFoundError):
        memory.get(id)
    memory.remember("Likes tea")
    assert [one["text"] for one in memory.export()["memories"]] == ["Likes tea"]


def test_the_profile_is_capped(memory):
    memory.remember("a" * 1_990, kind="profile")
    with pytest.raises(tk.InputError, match="as a fact"):
        memory.remember("Speaks Korean and English", kind="profile")
    assert len(memory.list(all=True)) == 1


def test_scopes_are_apart_unless_named(store, memory):
    team = store.memory(scope="mina")
    shared = team.remember("Deploys are on Tuesdays")
    store.memory("joon").remember("Deploys scare me")
    assert memory.recall("deploys") == []
    [hit] = memory.recall("deploys", scopes=["mina"])
    assert (hit.id, hit.shared) == (shared.id, True)
    for method in (memory.get, memory.forget, memory.retire):
        with pytest.raises(tk.NotFoundError):
            method(shared.id)
    with pytest.raises(tk.NotFoundError):
        memory.learn(store.session("joon's", user="joon").id, model="anthropic:unused")


def test_limits_filters_and_pages(store, memory):
    ids = [memory.remember(f"Tea number {n}", at=f"2024-01-{n + 1:02}").id for n in range(15)]
    store.session("a", user="mina").append(user("tea please"))
    assert len(memory.recall("tea")) == 10
    assert len(memory.recall("tea", budget=10_000)) == 16
    assert 0 < len(memory.recall("tea", budget=20)) < 6
    assert texts(memory.recall("tea", kinds=["message"])) == ["tea please"]
    assert texts(memory.recall("tea", since="2024-01-02", until="2024-01-03")) == ["Tea number 1"]
    second = memory.list(cursor=memory.list(limit=4).cursor, limit=2)
    assert [item.id for item in second] == ids[4:6]
    assert memory.list(limit=len(ids)).cursor is None


def test_a_memory_that_the_embedder_refuses_is_found_shown_as_pending_and_retried(store_url, later):
    refused = ["bicycle"]

    def embed(batch):
        if any(word in text for word in refused for text in batch):
            raise RuntimeError("refused")
        return [[len(text), 1.0] for text in batch]

    with tk.open(store_url, embedder=embed, background=False) as store:
        memory = store.memory("mina")
        for word in ("piano", "bicycle", "garden"):
            memory.remember(f"Has a {word}")
        store.drain()
        assert [item.pending for item in memory.list()] == [False, True, False]
        for word in ("piano", "bicycle", "garden"):
            assert memory.recall(word)[0].text == f"Has a {word}"
        refused.clear()
        later(600)
        store.drain()
        assert not any(item.pending for item in memory.list())


def test_export_holds_memories_and_erasure_removes_them(any_store):
    any_store.memory("mina").remember("Likes tea \0 \ud800")
    any_store.memory("joon").remember("Likes coffee")
    exported = any_store.export(user="mina")
    assert exported["memories"][0]["text"].startswith("Likes tea")
    assert exported["memories"] == any_store.memory("mina").export()["memories"]
    any_store.erase(user="mina")
    assert any_store.memory("mina").list() == any_store.memory("mina").recall("likes") == []
    assert texts(any_store.memory("joon").list()) == ["Likes coffee"]


@pytest.mark.parametrize(
    "call",
    [
        lambda store: store.memory(),
        lambda store: store.memory(""),
        lambda store: store.memory("mina", scope="team"),
        lambda store: store.memory("mina").remember(" "),
        lambda store: store.memory("mina").remember(None),
        lambda store: store.memory("mina").remember("x" * 20_000),
        lambda store: store.memory("mina").remember("x", kind="message"),
        lambda store: store.memory("mina").remember("x", ttl=0),
        lambda store: store.memory("mina").remember("x", at="soon"),
        lambda store: store.memory("mina").recall(None),
        lambda store: store.memory("mina").recall("x", limit=-1),
        lambda store: store.memory("mina").recall("x", kinds="fact"),
        lambda store: store.memory("mina").recall("x", scopes="team"),
        lambda store: store.memory("mina").list(cursor=""),
        lambda store: store.memory("mina").forget(None),
        lambda store: store.memory("mina").learn(),
        lambda store: store.memory(scope="team").learn(),
        lambda store: tk.Learning(kinds=["gossip"]),
        lambda store: tk.Learning(idle="soon"),
        lambda store: tk.open(":memory:", learning="yes"),
    ],
)
def test_bad_input_is_refused(store, call):
    with pytest.raises(tk.InputError):
        call(store)
    assert store.memory("mina").list(all=True) == []


def test_every_method_has_an_awaited_twin():
    for name, method in inspect.getmembers(tk.Memory, inspect.isfunction):
        if not name.startswith("_"):
            twin = getattr(tk.AsyncMemory, name)
            assert inspect.iscoroutinefunction(twin)
            assert inspect.signature(twin) == inspect.signature(method)

    async def use():
        async with tk.open_async(":memory:") as store:
            memory = await store.memory("mina")
            await memory.remember("Likes tea")
            return await memory.recall("tea")

    assert texts(asyncio.run(use())) == ["Likes tea"]


def test_a_memory_stands_for_its_id(store):
    memory = store.memory("mina")
    item = memory.remember("Has a cat.")
    assert memory.correct(item, "Has a dog.").text == memory.get(item).text == "Has a dog."
    assert memory.retire(item).state == "retired"
    assert memory.restore(item).state == "current"
