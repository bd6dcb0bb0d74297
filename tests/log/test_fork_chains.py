"""Editing a chat forks the last fork. Such a chain reads back whole, and costs what it holds."""

import random
from unittest.mock import patch

import pytest

import threadkeep as tk
from tests.context.test_session_cache import calls_of, reply, user
from threadkeep._admin import raw_rows
from threadkeep._log.head import Meta
from threadkeep._storage import keys
from threadkeep._storage.port import Put


def chain(store, depth):
    session = store.session("0", user="mina")
    session.append(user("Hello."))
    session.context("anthropic")
    for n in range(1, depth + 1):
        at = session.append([reply(f"Answer {n}."), user(f"Question {n}?")])
        session.append(reply("Not what was wanted."))
        session = session.fork(str(n), at=at)
    return session


def test_every_fork_of_a_deep_tree_reads_its_own_history(any_store):
    pick, session = random.Random(0), any_store.session("0", user="mina")
    said, made = {"0": []}, {}
    for n in range(1, 36):
        said[session.id] += [user(f"{n}a"), user(f"{n}b")]
        at = session.append(said[session.id][-2:]) - (n % 7 == 0) * pick.randint(1, 9)
        said[str(n)] = said[session.id][:at]
        session = session.fork(str(n), at=at)
        made[session.id] = session._log.meta.ancestry
    for gone in ("8", "16", "17", "32"):
        any_store.delete(gone)
        del said[gone], made[gone]
    assert {id: any_store.session(id).messages() for id in said} == said
    assert {id: any_store.session(id)._log.meta.ancestry for id in made} == made
    assert any_store.check().ok
    any_store.erase(user="mina")
    assert not [p for p in raw_rows.partitions(any_store._db) if p.startswith(keys.LOG_PREFIX)]


def test_bytes_and_reads_grow_with_the_chain_and_no_faster():
    def costs(depth):
        with tk.open(":memory:", background=False) as store:
            chain(store, depth)
            db, backend = store._db, type(store._db.backend)
            size = sum(r.size for one in raw_rows.partitions(db) for r in raw_rows.scan(db, one))
            store.memory("mina").remember("Asks many questions.")
            found = [size]
            for work in (store.session(str(depth)).context, store.check):
                with calls_of(backend, "get") as gets, calls_of(backend, "scan") as scans:
                    work()
                found.append(gets.call_count + scans.call_count)
            return found

    for short, long in zip(costs(20), costs(100), strict=True):
        assert long < short * 5 * 1.3


def test_check_decodes_an_ancestor_once_for_all_its_forks():
    with tk.open(":memory:") as store:
        session = store.session("0")
        for depth in range(1, 40):
            session.append({"role": "user", "content": "Again."})
            session = session.fork(str(depth))
        with patch.object(Meta, "decode", wraps=Meta.decode) as decode:
            assert store.check().problems == ()
    assert decode.call_count <= 2 * 40


def test_check_names_every_fork_that_reads_a_damaged_entry(store):
    chain(store, 4)
    log = store.session("1")._log
    row = next(raw_rows.scan(store._db, log.key, keys.ENTRY))
    raw_rows.remove(store._db, [row])
    assert {problem.session for problem in store.check().problems} == {"1", "2", "3", "4"}


def test_a_damaged_ancestor_is_an_error_until_it_is_deleted(store):
    said = chain(store, 10).messages()
    store._db.commit([Put(store.session("8")._log.key, keys.META, b"\xc1")])
    with pytest.raises(tk.CorruptionError):
        store.session("10")
    assert not store.check().ok
    store.delete("8")
    assert store.session("10").messages() == said


def test_a_whole_ancestry_as_format_1_stored_it_is_read(store, monkeypatch):
    with monkeypatch.context() as old:
        old.setattr("threadkeep._log.head._LINKS", 1000)
        last = chain(store, 12)
    assert Meta.decode(store._db.get(last._log.key, keys.META)).unread == 0
    store.session("12").fork("13")
    assert store.session("13").messages() == last.messages()
