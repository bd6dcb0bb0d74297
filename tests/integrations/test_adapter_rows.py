"""An adapter's own rows, through public names only."""

import time
from datetime import timedelta

import pytest

import threadkeep as tk
from threadkeep.integrations.adapter import MessageWrite, SessionRow, SessionRows, UserRows
from threadkeep.integrations.adapter.messages import to_record


def said(text):
    return to_record({"role": "user", "content": text})


def test_rows_and_messages_are_committed_together_or_not_at_all(store):
    session = store.session("s", user="mina")
    rows = SessionRows(session, "toy")
    start = rows.read(lambda now: now)
    after = rows.commit(start, [SessionRow(b"step", b"1")], [MessageWrite(said("one"))])
    assert rows.commit(start, [SessionRow(b"step", b"2")], [MessageWrite(said("two"))]) is None
    assert rows.commit(after, [SessionRow(b"step", b"2", expect=b"0")]) is None
    assert (rows.get(b"step"), session.head) == ([b"1"], 1)

    after = rows.commit(after, [], [MessageWrite(said("uno"), replaces=1)])
    assert [(e.seq, e.origin, after.record(e).message.text) for e in after.messages()] == [
        (1, 1, "one"),
        (2, 1, "uno"),
    ]
    assert after.follows(start)
    assert rows.remove(after, [b"step"])
    assert rows.get(b"step") == [None]
    assert not rows.read(lambda now: now.follows(after))


def test_adapters_do_not_see_each_others_rows(store):
    session = store.session("s", user="mina")
    for name in ("toy", "other"):
        rows = SessionRows(session, name)
        rows.update(lambda now, r=rows, n=name: r.commit(now, [SessionRow(b"k", n.encode())]))
        UserRows.open(store, name, "mina").put(["notes"], "k", name)
    assert list(SessionRows(session, "toy").scan()) == [(b"k", b"toy")]
    assert list(SessionRows(session, "langgraph").scan()) == []
    assert [row.value for row in UserRows.find(store, "toy", "mina").stored()] == ["toy"]
    assert UserRows.find(store, "toy", "jun") is None


def test_an_outsiders_rows_are_searched_expired_exported_and_erased(store, monkeypatch):
    rows = SessionRows(store.session("s", user="mina"), "toy")
    rows.update(lambda now: rows.commit(now, [SessionRow(b"k", b"a plan")]))
    own = UserRows.open(store, "toy", "mina")
    own.put(["notes"], "tea", {"pair": (1, 2)}, text="green tea", ttl=timedelta(days=1))
    own.put(["notes"], "old", "stale", ttl=60)
    [(_, found, _)] = UserRows.search([(own, ["notes"])], "tea")
    assert (found.value, found.ttl) == ({"pair": (1, 2)}, timedelta(days=1))
    assert store.check().problems == ()
    assert all(text in repr(store.export(user="mina")) for text in ("a plan", "pair"))

    monkeypatch.setattr(time, "time_ns", lambda now=time.time_ns: now() + 3600 * 10**9)
    assert (own.get((["notes"], "old")), len(own.stored())) == ([None], 2)
    store.prune(keep=100)
    assert [row.key for row in own.stored()] == ["tea"]

    store.erase(user="mina")
    assert (list(rows.scan()), own.stored()) == ([], [])
    with pytest.raises(tk.NotFoundError, match="erased"):
        own.put(["notes"], "late", 1)


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda rows, now, own: rows.commit(now, [SessionRow("k", b"v")]), "key"),
        (lambda rows, now, own: rows.commit(now, [SessionRow(b"k", "v")]), "must be bytes"),
        (lambda rows, now, own: rows.commit(now, [SessionRow(b"k", b"v")] * 65), "stage"),
        (lambda rows, now, own: rows.commit(now, [], [MessageWrite(None)]), "needs a record"),
        (lambda rows, now, own: own.put("notes", "k", 1), "tuple of strings"),
        (lambda rows, now, own: own.put(["notes"], "k", object()), "would not come back"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(store, misuse, cause):
    rows, own = SessionRows(store.session("s"), "toy"), UserRows.open(store, "toy", None)
    with pytest.raises(tk.InputError, match=cause):
        misuse(rows, rows.read(lambda now: now), own)
    assert (list(rows.scan()), own.stored()) == ([], [])
