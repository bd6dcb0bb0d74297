import asyncio
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date

import pytest
from langgraph.store.base import GetOp, ListNamespacesOp, MatchCondition, PutOp
from langgraph.store.memory import InMemoryStore

import threadkeep as tk
from threadkeep._storage import clock
from threadkeep.integrations.langgraph import ThreadkeepStore

LABELS = ["users", "mina", "jun", "a", "ab", "메모"]
FILTERS = [
    None,
    {"n": 2},
    {"n": {"$gte": 1, "$lt": 4}},
    {"n": {"$ne": 0}, "tag": "x"},
    {"n": {"$gt": "2"}},
    {"deep": {"on": True}},
    {"deep": {"list": [1, {"$lte": 2}]}},
    {"absent": None},
    {"tag": {"$eq": "y"}},
]


@pytest.fixture
def later(monkeypatch):
    """Moves the store's clock on by some minutes."""
    now, ahead = clock.now, [0]
    monkeypatch.setattr(clock, "now", lambda: now() + sum(ahead) * 60 * clock.SECOND)
    return ahead.append


def facts(item):
    return item and (item.namespace, item.key, item.value)


def keys_of(items):
    return [item.key for item in items]


def compare(ours, seed, steps):
    rng, theirs = random.Random(seed), InMemoryStore()

    def path(least, labels=LABELS):
        start = ("users",) if rng.random() < 0.3 else ()
        return (*start, *rng.choices(labels, k=rng.randint(least, 2)))

    known = [path(1) for _ in range(12)]

    def write():
        deep = {"on": rng.random() < 0.5, "list": [1, rng.randint(1, 3)]}
        value = {"n": rng.randint(0, 5), "tag": rng.choice("xy"), "deep": deep}
        return PutOp(rng.choice(known), rng.choice("abcde"), value if rng.random() < 0.75 else None)

    for _ in range(steps):
        ops = [write() for _ in range(rng.randint(1, 3))]
        ops.insert(1, GetOp(ops[0].namespace, rng.choice([ops[0].key, "a"])))
        assert [*map(facts, ours.batch(ops))] == [*map(facts, theirs.batch(ops))]

        prefix, filter = rng.choice(known)[: rng.randint(0, 3)], rng.choice(FILTERS)
        found, expected = (s.search(prefix, filter=filter, limit=999) for s in (ours, theirs))
        # In memory, namespaces come in the order in which any call first named them.
        by_namespace = [sorted(map(facts, f), key=lambda one: one[0]) for f in (found, expected)]
        assert by_namespace[0] == by_namespace[1]
        start, limit = rng.randint(0, 3), rng.randint(0, 4)
        page = ours.search(prefix, filter=filter, offset=start, limit=limit)
        assert page == found[start : start + limit]

        # And a namespace stays listed there once it is empty, unlike in LangGraph's databases.
        for namespace in [n for n, items in theirs._data.items() if not items]:
            del theirs._data[namespace]
        sides = rng.sample(["prefix", "suffix"], rng.randint(0, 2))
        conditions = tuple(MatchCondition(side, path(1, [*LABELS, "*", "*"])) for side in sides)
        op = ListNamespacesOp(conditions, rng.choice([None, 1, 2]), rng.choice([2, 99]), start % 2)
        assert ours.batch([op]) == theirs.batch([op])


@pytest.mark.parametrize("seed", range(8))
def test_random_operations_agree_with_the_in_memory_store(store, seed):
    ties = [[("users", "{user}")], [("{user}", "a"), ("*", "{user}", "ab")]][seed % 2]
    compare(ThreadkeepStore(store, user_namespaces=ties), seed, 80)
    assert store.check().ok


def test_every_backend_agrees_and_takes_long_names_and_large_values(any_store):
    items = ThreadkeepStore(any_store)
    compare(items, 99, 6)
    namespace, key = ("users", "mina", *["긴" * 300] * 30), "k" * 5_000
    value = {"data": random.Random(0).randbytes(500_000), "text": "a ferry to Jeju"}
    items.put(namespace, key, value)
    assert facts(items.get(namespace, key)) == (namespace, key, value)
    assert keys_of(items.search(namespace[:20], query="ferry")) == [key]
    any_store.erase(user="mina")
    assert items.get(namespace, key) is None


def test_listing_skips_over_large_namespaces(store):
    items = ThreadkeepStore(store)
    items.batch([PutOp((name,), str(n), {"n": n}, False) for name in "abc" for n in range(70)])
    assert items.list_namespaces() == [("a",), ("b",), ("c",)]
    assert keys_of(items.search((), offset=68, limit=4)) == ["68", "69", "0", "1"]


def test_an_update_keeps_the_creation_time(store):
    items = ThreadkeepStore(store)
    items.put(("a",), "k", {"v": 1})
    first = items.get(("a",), "k")
    items.put(("a",), "k", {"v": 2})
    second = items.get(("a",), "k")
    assert second.created_at == first.created_at == first.updated_at < second.updated_at


def test_keyword_search_ranks_filters_and_follows_changes(store):
    items, mina = ThreadkeepStore(store), ("users", "mina")
    items.put(mina, "food", {"text": "Allergic to peanuts", "sure": True})
    items.put(mina, "both", {"text": "Peanut butter and allergies to cats", "sure": False})
    items.put(mina, "home", {"note": {"text": "부산에 삽니다"}})
    items.put(mina, "hidden", {"text": "peanuts"}, index=False)
    items.put(mina, "titled", {"title": "Cats", "text": "peanuts"}, index=["title"])
    items.put(("users", "jun"), "theirs", {"text": "peanuts"})

    found = items.search(mina, query="peanut butter")
    assert keys_of(found) == ["both", "food"]
    assert found[0].score > found[1].score > 0
    assert keys_of(items.search(mina, query="peanut butter", offset=1)) == ["food"]
    assert keys_of(items.search(mina, query="peanut butter", filter={"sure": True})) == ["food"]
    assert keys_of(items.search(mina, query="부산")) == ["home"]
    assert set(keys_of(items.search(("users",), query="peanuts"))) == {"both", "food", "theirs"}

    items.put(mina, "food", {"text": "Likes noodles"})
    items.put(mina, "both", {"text": "peanuts"}, index=False)
    items.delete(mina, "titled")
    assert items.search(mina, query="peanuts cats") == []
    assert store.check().ok


def test_paths_reach_into_tuples_and_past_bytes(store):
    items = ThreadkeepStore(store, fields=["stops[*].city", "ticket"])
    items.put(("a",), "k", {"stops": ({"city": "Jeju"},), "ticket": {"scan": b"1", "to": "부산"}})
    assert [keys_of(items.search((), query=word)) for word in ("Jeju", "부산")] == [["k"], ["k"]]


def test_items_and_memories_do_not_mix(store):
    items = ThreadkeepStore(store)
    items.put(("users", "mina"), "k", {"text": "Allergic to peanuts"})
    store.memory("mina").remember("Allergic to cats.")
    assert [hit.text for hit in store.memory("mina").recall("allergic")] == ["Allergic to cats."]
    assert keys_of(items.search((), query="allergic")) == ["k"]


def test_search_by_meaning_sees_what_was_just_put_and_embeds_no_secret():
    seen = []

    def embed(texts):
        seen.extend(texts)
        return [[1.0, 0.0] if "pizza" in t or "hungry" in t else [0.0, 1.0] for t in texts]

    with tk.open(":memory:", embedder=embed) as store:
        items = ThreadkeepStore(store, fields=["text"])
        items.put(("a",), "job", {"text": "a plumber, card 4111 1111 1111 1111", "other": "pizza"})
        items.put(("a",), "food", {"text": "loves pizza"})
        items.put(("a",), "plain", {"text": "pizza"}, index=False)
        found = items.search(("a",), query="hungry")
        assert keys_of(found) == ["food", "job", "plain"]
        assert found[0].score > 0
        assert found[-1].score is None
        assert "4111 1111" in found[1].value["text"]
        assert not any("4111 1111" in text for text in seen)


def test_time_to_live(store, later):
    items = ThreadkeepStore(store, ttl={"default_ttl": 10})
    for key in ("read", "peeked", "idle"):
        items.put(("users", "mina", key), key, {"text": "ferry"})
    items.put(("kept",), "kept", {"text": "ferry"}, ttl=None)
    later(6)
    assert items.get(("users", "mina", "read"), "read")
    assert items.get(("users", "mina", "peeked"), "peeked", refresh_ttl=False)
    later(6)
    assert items.get(("users", "mina", "idle"), "idle") is None
    assert items.list_namespaces() == [("kept",), ("users", "mina", "read")]
    assert set(keys_of(items.search((), query="ferry", refresh_ttl=False))) == {"read", "kept"}
    assert items.sweep_ttl() == 2
    later(6)
    store.prune(keep=10)
    assert store.export(user="mina")["graph_store"] == []
    assert keys_of(items.search(())) == ["kept"]


def test_a_users_items_are_exported_and_erased_with_their_index(tmp_path):
    with tk.open(tmp_path / "a.db") as store:
        items = ThreadkeepStore(store, user_namespaces=[("memories", "{user}")])
        items.put(("memories", "jun"), "k", {"text": "ferry"})
        items.search((), query="ferry")
        before = set(store._db.backend.partitions())
        items.put(("memories", "mina", "trips"), "k", {"text": "ferry zanzibar"})
        assert len(items.search((), query="ferry")) == 2

        exported = store.export(user="mina")
        assert [(i["namespace"], i["value"]) for i in exported["graph_store"]] == [
            (["memories", "mina", "trips"], {"text": "ferry zanzibar"})
        ]
        assert exported["other"] == exported["annexes"] == []
        store.erase(user="mina")
        assert [item.namespace for item in items.search((), query="ferry")] == [("memories", "jun")]
        assert set(store._db.backend.partitions()) == before
        assert not any(b"zanzibar" in file.read_bytes() for file in tmp_path.iterdir())
        assert store.check().ok


def test_an_item_from_before_a_tie_stays_readable_and_moves_when_written(store):
    ThreadkeepStore(store).put(("m", "mina"), "k", {"v": 1})
    tied = ThreadkeepStore(store, user_namespaces=[("m", "{user}")])
    assert tied.get(("m", "mina"), "k").value == {"v": 1}
    tied.put(("m", "mina"), "k", {"v": 2})
    assert [item.value for item in tied.search(("m",))] == [{"v": 2}]
    store.erase(user="mina")
    assert tied.search(()) == []


def test_racing_writers_leave_one_item(store):
    items = ThreadkeepStore(store)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: items.put(("a",), "k", {"n": n}, ttl=n + 1), range(40)))
    assert keys_of(items.search(())) == ["k"]


@dataclass
class Trip:
    day: date


def test_types_load_only_from_the_allow_list(store):
    items = ThreadkeepStore(store, allow=[Trip])
    items.put(("a",), "k", {"trip": Trip(date(2027, 1, 2))})
    assert items.get(("a",), "k").value == {"trip": Trip(date(2027, 1, 2))}
    with pytest.raises(tk.InputError, match="allow-list"):
        ThreadkeepStore(store).get(("a",), "k")


def test_a_filter_passes_over_values_that_cannot_be_compared(store):
    items = ThreadkeepStore(store)
    for key, value in {"none": {}, "word": {"at": "soon"}, "day": {"at": "2026-03-01"}}.items():
        items.put(("a",), key, value)
    assert items.search(("a",), filter={"at": {"$gt": 5}}) == []
    assert keys_of(items.search(("a",), filter={"at": {"$lt": "2027-01-01"}})) == ["day"]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda s: s.batch([PutOp(("a",), "k", {}), PutOp(("a",), "j", {"v": object()})]), "allow"),
        (lambda s: s.put(("a",), "k", ["v"]), "must be a dict"),
        (lambda s: s.put(("a",), "k", {}, ttl=-1), "minutes"),
        (lambda s: s.put(("a",), "k", {}, index="text"), "list of paths"),
        (lambda s: s.search(("a",), filter={"n": {"$in": [1]}}), "Unsupported operator"),
        (lambda s: s.search(("a",), limit=-1), "limit"),
        (lambda s: ThreadkeepStore(s._link.store(), user_namespaces=("m", "{user}")), "label each"),
    ],
)
def test_bad_input_is_refused_and_writes_nothing(store, call, cause):
    items = ThreadkeepStore(store)
    with pytest.raises(tk.InputError, match=cause):
        call(items)
    assert items.search(()) == []


def test_async(tmp_path):
    async def main():
        async with tk.open_async(tmp_path / "a.db") as store:
            items = ThreadkeepStore(store)
            await asyncio.gather(*(items.aput(("a",), k, {"text": k}) for k in ("ferry", "train")))
            await items.adelete(("a",), "train")
            assert keys_of(await items.asearch(("a",), query="ferry train")) == ["ferry"]
            assert await items.alist_namespaces() == [("a",)]

    asyncio.run(main())
