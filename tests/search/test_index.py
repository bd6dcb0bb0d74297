import contextlib
import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

import threadkeep as tk
from tests.search.searching import MINA, apart, find, namespace, put, rows, search, texts, user
from tests.services.selection import slow_after
from threadkeep._search.index import changes, documents, index
from threadkeep._search.index import rows as names
from threadkeep._search.query import Query
from threadkeep._search.text import terms
from threadkeep._search.text.terms import index_terms
from threadkeep._storage import keys
from threadkeep._storage.port import Delete, Put


def indexed_terms(store):
    search(store).evict(MINA)
    parts = search(store)._engine.indexes.view(MINA, True).snapshot.parts
    assert len(rows(store, names.SEGMENT)) == len(parts)
    return {term for part in parts for term in part.segment.terms.tolist()}


@pytest.fixture
def small_segments(monkeypatch):
    for module in (changes, index):
        monkeypatch.setattr(module, "MOST_PASSAGES", 8)


def test_a_message_is_found_at_once_by_another_process(store_url):
    with tk.open(store_url) as writer, tk.open(store_url) as reader:
        session = writer.session("a", user="mina")
        for word in ("apple", "birch", "cedar"):
            seq = session.append(user(word))
            assert session._log.head().behind
            for store in (reader, writer):
                hit = find(store, word)[0]
                assert (hit.text, hit.session, hit.seq) == (word, "a", seq)
            assert not session._log.head().behind
            assert not list(writer._db.scan(MINA, keys.BEHIND))


def test_edits_forks_and_deletion(any_store):
    parent = any_store.session("parent", user="mina")
    parent.append([user("apple"), user("birch")])
    assert len(find(any_store, "apple")) == 2
    fork = parent.fork("fork")
    parent.replace(1, user("cedar"))
    parent.withdraw(2)
    found = {(hit.text, hit.session, hit.seq) for hit in find(any_store, "apple birch cedar")}
    assert found == {("apple", "fork", 1), ("birch", "fork", 2), ("cedar", "parent", 1)}
    fork.withdraw(1)
    any_store.delete("parent")
    assert texts(any_store, "apple birch cedar") == ["birch"]
    assert indexed_terms(any_store) == set(index_terms("birch"))
    assert any_store.check().ok


@pytest.mark.parametrize("seed", slow_after(3, range(12)))
def test_the_index_agrees_with_the_sessions_after_any_history(seed, tmp_path, small_segments):
    rng, path = random.Random(seed), tmp_path / "store.db"
    with tk.open(path, durability="process") as store, tk.open(path, durability="process") as other:
        sessions = {}
        for step in range(70):
            name = rng.choice([*sessions, f"s{step}"] if len(sessions) < 2 else [*sessions])
            session = sessions.setdefault(name, store.session(name, user="mina"))
            seq, roll = rng.randint(1, session.head or 1), rng.random()
            with contextlib.suppress(tk.NotFoundError, tk.InputError):
                if roll < 0.4:
                    session.append([user(f"all {step}x{n}") for n in range(rng.choice([1, 2, 19]))])
                elif roll < 0.55:
                    session.replace(seq, user(f"all {step}r"))
                elif roll < 0.7:
                    session.withdraw(seq)
                elif roll < 0.87:
                    sessions[f"f{step}"] = session.fork(f"f{step}", at=rng.choice([seq, None]))
                elif roll < 0.93:
                    store.delete(sessions.pop(name).id)
                else:
                    session.context("openai-chat", policy=tk.Policy(budget=150, recall=0))
                    store.prune(keep=3)
            if rng.random() < 0.3:
                shown = {n: {m["content"] for m in s.messages()} for n, s in sessions.items()}
                searcher, write = rng.choice([store, other]), rng.random() < 0.8
                hits = find(searcher, "all", limit=None, write=write)
                assert sorted(hit.text for hit in hits) == sorted(set().union(*shown.values()))
                assert all(hit.text in shown[hit.session] for hit in hits) and not hits.damaged
                for one, wanted in shown.items():
                    assert (
                        set(texts(searcher, "all", limit=None, sessions=[one], write=write))
                        == wanted
                    )
        left = " ".join(m["content"] for s in sessions.values() for m in s.messages())
        assert indexed_terms(store) == set(index_terms(left))


def test_a_deletion_that_spans_many_segments(store, session, small_segments):
    session.append([user(f"apple {number}") for number in range(600)])
    apart(store, "birch")
    assert len(find(store, "apple", limit=None)) == 600
    store.delete("test")
    assert indexed_terms(store) == set(index_terms("birch"))


def test_a_suppressed_message_stays_gone(store, session):
    session.append(user("apple"))
    fork = session.fork("fork")
    [hit] = find(store, "apple")
    assert search(store).read(fork._log, hit.seq, hit.version, 0).text == "apple"
    assert namespace(store).commit(
        documents.suppress(namespace(store), fork._log.key, fork._log.meta, 1)
    )
    assert not find(store, "apple")
    assert search(store).read(session._log, hit.seq, hit.version, 0) is None
    session.replace(1, user("apple again"))
    search(store).rebuild(MINA)
    assert not find(store, "apple") and not indexed_terms(store)


def test_documents_are_replaced_and_removed(any_store):
    put(any_store, "a", "apple")
    assert [hit.document for hit in find(any_store, "apple")] == ["a"]
    put(any_store, "a", "birch")
    assert texts(any_store, "apple birch") == ["birch"]
    assert namespace(any_store).commit(documents.remove(namespace(any_store), "a"))
    assert not find(any_store, "birch") and not indexed_terms(any_store)


def test_an_erasure_by_another_process_reaches_this_ones_cache(sqlite_url):
    with tk.open(sqlite_url) as store, tk.open(sqlite_url) as other:
        apart(store, "apple")
        assert find(store, "apple")
        other.erase(user="mina")
        assert not find(store, "apple") and not list(store._db.scan(MINA, b""))
        apart(other, "birch")
        assert texts(store, "apple birch") == ["birch"]


def test_a_search_that_may_not_write_does_not(store, session, monkeypatch):
    session.append(user("apple"))
    loose = store.session("loose")
    loose.append([user("birch"), user("birch bark")])
    monkeypatch.setattr(store._db, "commit", None)
    assert texts(store, "apple", write=False) == ["apple"]
    assert search(store).status(MINA).passages == 1
    assert [h.text for h in search(store).find_in_session(loose._log, Query("birch"), at=1)] == [
        "birch"
    ]


@pytest.mark.every_backend
def test_writers_and_searchers_at_once(store_url):
    with tk.open(store_url) as first, tk.open(store_url) as second:

        def work(number):
            store = (first, second)[number % 2]
            for turn in range(4):
                store.session(f"s{number % 3}", user="mina").append(user(f"all w{number}x{turn}"))
                assert texts(store, f"w{number}x{turn}")[0] == f"all w{number}x{turn}"

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
        assert len(find(first, "all", limit=None)) == 16


@pytest.mark.parametrize("prefix", [names.SEGMENT, names.MANIFEST, names.VERSION])
@pytest.mark.parametrize("lost", [True, False])
def test_a_damaged_index_is_made_again(store, prefix, lost):
    apart(store, "apple")
    put(store, "a", "apple pie")
    before = find(store, "apple")
    row = namespace(store).partition, prefix + next(iter(rows(store, prefix)))
    store._db.backend.commit([Delete(*row) if lost else Put(*row, b"garbage")])
    search(store).evict(MINA)
    assert find(store, "apple", write=False) == before == find(store, "apple")
    assert indexed_terms(store) and store.check().ok


@pytest.mark.parametrize("indexed_first", [True, False])
def test_a_damaged_session_is_named_and_the_rest_are_searched(store, session, indexed_first):
    session.append(user("apple one"))
    apart(store, "apple two")
    if indexed_first:
        search(store).catch_up(MINA)
    store._db.backend.commit([Put(session._log.key, keys.ENTRY + keys.number(1), b"garbage")])
    for _ in range(2):
        hits = find(store, "apple")
        assert [hit.text for hit in hits] == ["apple two"]
        assert "threadkeep check" in hits.damaged[0]


def test_storage_traffic_after_a_turn_does_not_grow_with_the_history(monkeypatch):
    def traffic(history):
        with tk.open(":memory:") as store:
            session, backend, moved = store.session("a", user="mina"), store._db.backend, []
            session.append([user(f"old {number}") for number in range(history)])
            session.append(user("settled"))
            find(store, "settled", limit=1)
            for name in ("get", "scan", "commit"):

                def counted(*given, call=getattr(backend, name), **options):  # noqa: B008
                    result = call(*given, **options)
                    moved.append(len(repr((given, result))))
                    return result

                monkeypatch.setattr(backend, name, counted)
            for turn in range(8):
                session.append(user(f"new {turn}"))
                assert texts(store, f"new {turn}", limit=1) == [f"new {turn}"]
            return sum(moved)

    assert traffic(10_000) < 1.3 * traffic(100)


@pytest.fixture
def other_stemmer(monkeypatch):
    def change():
        monkeypatch.setattr(terms, "stem", lambda word: word[:3])
        terms.forget_words()
        terms.analyzer.cache_clear()

    yield change
    terms.forget_words()
    terms.analyzer.cache_clear()


def test_an_index_made_with_another_stemmer_is_made_again(store, other_stemmer, caplog):
    apart(store, "pears")
    assert texts(store, "pear") == ["pears"]
    other_stemmer()
    search(store).evict(MINA)
    assert texts(store, "pear") == ["pears"] and "stemmer" in caplog.text
    assert indexed_terms(store) == set(index_terms("pears"))


def test_two_processes_with_different_rules_do_not_keep_undoing_each_other(store, monkeypatch):
    apart(store, "pears")
    find(store, "pear")
    rules = map(str, itertools.count())
    monkeypatch.setattr(index, "analyzer", lambda: next(rules))
    refresh = index.Index.refresh

    def afresh(self):
        self.snapshot.version = None
        return refresh(self)

    monkeypatch.setattr(index.Index, "refresh", afresh)
    assert texts(store, "pear") == ["pears"]


def test_an_index_of_a_later_layout_is_left_alone_until_it_is_asked_for(store):
    apart(store, "pears")
    find(store, "pear")
    later = msgspec.msgpack.encode([99, {"anything": "else"}])
    namespace(store).commit([Put(namespace(store).partition, names.MANIFEST, later)])
    search(store).evict(MINA)
    with pytest.raises(tk.VersionError, match="reindex"):
        find(store, "pear")
    store.memory("mina").reindex()
    assert texts(store, "pear") == ["pears"]
