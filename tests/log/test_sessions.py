"""Appending, opening and listing, on every backend."""

from datetime import UTC, datetime, timedelta, timezone

import pytest

import threadkeep as tk
from tests.histories import assistant, user
from threadkeep._storage import clock

ODD = "nul \0, half a pair \ud800, 한글 and 🙂"


@pytest.mark.every_backend
def test_messages_come_back_verbatim_after_a_restart(store_url):
    block = {"zebra": 1, "type": "hologram", ODD: [ODD, b"\0\xff", 2**70, -0.0, float("inf")]}
    given = [user(ODD), {"content": [block], "role": "assistant"}, user(ODD * 1000)]
    with tk.open(store_url) as store:
        assert store.session("s").append(given) == 3
    with tk.open(store_url) as store:
        # repr tells key order, and 1 from 1.0 and True.
        assert repr(store.session("s").messages()) == repr(given)


def test_the_log_shares_nothing_with_the_caller(session):
    message = user([{"type": "text", "text": "first"}])
    session.append(message)
    message["content"][0]["text"] = "changed after"
    session.messages()[0]["content"].clear()
    assert session.messages() == [user([{"type": "text", "text": "first"}])]


@pytest.mark.every_backend
def test_a_batch_is_whole_or_absent(any_store):
    session = any_store.session("s")
    batch = [user(f"{n} " + "long " * 1000 * (n % 4 == 0)) for n in range(300)]
    with pytest.raises(tk.InputError, match=r"messages\[300\]"):
        session.append([*batch, user(5)])
    assert session.head == 0
    assert session.append(batch) == 300
    assert session.append([]) == 300
    assert session.messages() == batch
    assert [entry.seq for entry in session.entries(149, limit=3)] == [149, 150, 151]


@pytest.mark.every_backend
def test_expect_refuses_a_head_that_has_moved(any_store):
    mine, theirs = any_store.session("s"), any_store.session("s")
    mine.append(user("one"), expect=0)
    theirs.append(user("two"), expect=1)
    for stale in (0, 1, 3):
        with pytest.raises(tk.ConflictError) as refusal:
            mine.append(user("late"), expect=stale)
        assert refusal.value.head == 2
    assert mine.append(user("three"), expect=2) == 3


def test_expect_is_upset_by_state_but_not_by_context(session):
    seen = session.append(user("hi"))
    session.context("anthropic", system="Be brief.")
    assert session.head > seen
    seen = session.append(assistant("hello"), expect=seen)
    session.state["step"] = 1
    with pytest.raises(tk.ConflictError):
        session.append(user("more"), expect=seen)


@pytest.mark.every_backend
def test_a_key_makes_a_retry_harmless(any_store):
    session = any_store.session("s")
    assert session.append([user("a"), user("b")], key=ODD, expect=0) == 2
    session.append(user("c"))
    for retrier in (session, any_store.session("s")):
        assert retrier.append([user("a"), user("b")], key=ODD, expect=0) == 2
    with pytest.raises(tk.ConflictError, match="different content"):
        session.append(user("other"), key=ODD)
    assert session.head == 3
    assert any_store.session("another").append(user("other"), key=ODD) == 1


@pytest.mark.parametrize(
    ("at", "stored"),
    [
        ("2024-03-01T00:30+09:00", "2024-03-01T00:30:00+09:00"),
        (datetime(1960, 1, 1, 12), "1960-01-01T12:00:00+00:00"),
        (datetime(2024, 1, 1, tzinfo=timezone(-timedelta(hours=3.5))), "2024-01-01T00:00:00-03:30"),
        (1.5, "1970-01-01T00:00:01.500000+00:00"),
    ],
)
def test_a_time_keeps_its_offset(session, at, stored):
    session.append(user("hi"), at=at)
    assert session.entries()[0].at.isoformat() == stored


def test_the_time_is_now_by_default(session):
    before = datetime.now(UTC)
    session.append(user("hi"))
    assert before <= session.entries()[0].at <= datetime.now(UTC)


@pytest.mark.parametrize(
    "option",
    [
        *({"at": at} for at in ("yesterday", float("nan"), 1e18, True)),
        *({"expect": expect} for expect in (-1, "1", 1.0, False, 2**70)),
        *({"key": key} for key in ("", 7)),
        {"format": "cohere"},
        {"incomplete": True},
    ],
    ids=str,
)
def test_a_bad_option_is_named(session, option):
    with pytest.raises(tk.InputError, match=next(iter(option))):
        session.append(user("hi"), **option)
    assert session.head == 0


def test_ids_may_be_long_and_hold_anything(any_store):
    long = "가" * 20_000
    ids = [ODD, "a\0b", "a\0c", " ", "../x", "'; DROP TABLE t; --", "A", "a", long, long + "!"]
    for id in ids:
        any_store.session(id, user=id).append(user(id))
    for id in ids:
        assert any_store.session(id, user=id).messages() == [user(id)]
        assert [(found.id, found.user) for found in any_store.sessions(user=id)] == [(id, id)]


@pytest.mark.parametrize("id", ["", 7, b"id", "x" * 100_001], ids=lambda id: repr(id)[:9])
def test_a_bad_id_is_refused(store, id):
    with pytest.raises(tk.InputError, match="id must be"):
        store.session(id)
    with pytest.raises(tk.InputError, match="user must be"):
        store.session("s", user=id)
    assert store.sessions() == []


def test_a_session_belongs_to_one_user(any_store):
    any_store.session("hers", user="mina")
    any_store.session("nobody's")
    for id in ("hers", "nobody's"):
        with pytest.raises(tk.OwnershipError) as refusal:
            any_store.session(id, user="joon")
        assert "mina" not in str(refusal.value)
    assert any_store.session("hers").user == "mina"
    with pytest.raises(tk.NotFoundError):
        any_store.session("missing", create=False)
    assert len(any_store.sessions()) == 2


def test_sessions_list_by_user_and_recency_in_pages(any_store, monkeypatch):
    # Steps of seven seconds make some writes move the lagging index, and leave others ahead of it.
    ticks = iter(range(clock.now(), 2**62, 7 * clock.SECOND))
    monkeypatch.setattr(clock, "now", lambda: next(ticks))
    owners = ("mina", "joon", None)
    order = []
    for n in [*range(9), 8, 0, 6, 7, 0, 3]:
        any_store.session(str(n), user=owners[n % 3]).append(user("hi"))
        order = [n, *(other for other in order if other != n)]

    def paged(**filters):
        page = any_store.sessions(limit=2, **filters)
        found = list(page)
        while page.cursor:
            page = any_store.sessions(limit=2, cursor=page.cursor, **filters)
            found += page
        return [int(info.id) for info in found]

    assert paged() == order
    assert paged(user="mina") == [n for n in order if n % 3 == 0]
    assert paged(user="nobody") == []


def test_a_listing_longer_than_its_reads_misses_nobody(store):
    ids = [str(n) for n in range(350)]
    sessions = [store.session(id) for id in ids]
    for session in reversed(sessions):
        session.append(user("hi"))
    updated = [info.updated for info in store.sessions(limit=1000)]
    assert len(updated) == 350
    assert updated == sorted(updated, reverse=True)
    with pytest.raises(tk.InputError, match="cursor"):
        store.sessions(cursor="page 2")


def test_a_closed_store_refuses_clearly(any_store):
    session = any_store.session("s")
    any_store.close()
    with pytest.raises(tk.StorageError, match="closed"):
        session.append(user("hi"))
