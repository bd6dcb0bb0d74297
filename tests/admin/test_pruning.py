"""Retention: what goes, what stays, and that requests do not notice."""

import contextlib
import os
import threading
from datetime import UTC, datetime, timedelta

import pytest

import threadkeep as tk
from tests.admin.kit import SMALL, at_every_write, chat, dump, ids, kill, large, view
from tests.agent.kit import Bank, calling, scripted
from tests.context.test_properties import random_inputs, write_something
from tests.histories import FORMATS, Chatter, assistant, reply, result, user
from tests.services.selection import slow_after
from threadkeep._admin.retention.keep import KEEPERS
from threadkeep._log.entries import Kind
from threadkeep._storage import clock, keys

SEEDS = range(int(os.environ.get("THREADKEEP_SEEDS", "12")))
LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)


@pytest.fixture
def wait(monkeypatch):
    def wait(**duration):
        now, micros = clock.now, int(timedelta(**duration).total_seconds() * clock.SECOND)
        monkeypatch.setattr(clock, "now", lambda: now() + micros)

    return wait


def test_a_thousand_turns_with_a_fork_and_an_approval(store, session):
    bank, sizes = Bank(), []
    session.append({"role": "system", "content": "Be brief."})
    session.pin("Never refund more than $200.")
    session.state["plan"] = "gold"
    (early,) = scripted([calling("delete", account="a")], *bank.tools).run(session, "Go.").pending
    fork = chat(session, 10).fork("fork")
    for _ in range(4):
        sizes.append(store.stats().bytes)
        chat(session, 250)
    assert store.stats().bytes - sizes[3] < 1.1 * (sizes[1] - sizes[0])
    request = session.context("anthropic", policy=SMALL).request
    forked, full = view(fork), store.stats().bytes
    store.delete(session.fork("gone").id)

    assert store.prune(keep=50).shortened == ("test",)
    assert store.stats().bytes < full / 10
    session = store.session("test")
    assert session.context("anthropic", policy=SMALL).request == request
    assert view(store.session("fork")) == forked
    assert (session.state["plan"], len(session.pins())) == ("gold", 1)
    assert session.pending() == [early]
    session.approve(early)
    scripted(["Done."], *bank.tools).resume(session)
    assert bank.done == [("delete", "a")]
    assert store.check().problems == ()
    with pytest.raises(tk.NotFoundError, match="was pruned"):
        session.fork("too-early", at=20)


def test_old_history_goes_and_frees_its_blobs(any_store):
    session = any_store.session("s", user="mina")
    session.append([user(large(1)), assistant(large(2))], at=LONG_AGO)
    session.append([user(large(2)), assistant("Again?")])
    stored = dump(any_store)
    planned = any_store.prune(older_than=timedelta(days=30), dry_run=True)
    assert dump(any_store) == stored
    assert any_store.prune(older_than=timedelta(days=30)) == planned
    assert (planned.shortened, planned.entries) == (("s",), 2)
    assert session.messages() == [user(large(2)), assistant("Again?")]
    assert any_store.stats().blobs == 1
    assert any_store.prune(older_than=timedelta(days=30)).entries == 0
    assert session.append(user(large(1))) == 5
    assert any_store.check().problems == ()


def test_what_the_next_request_reads_is_held(store, session):
    chat(session, 5, at=LONG_AGO).context("anthropic", policy=tk.Policy(recall=0))
    report = store.prune(older_than=60)
    assert (report.entries, report.held) == (0, ("test",))


@pytest.mark.parametrize("format", FORMATS)
def test_a_cut_inside_a_turn_leaves_no_orphan(store, session, format):
    chat(session, 2).append(user("Look it all up."))
    for n in "123":
        last = [*reply(format, "Looking.", [(n, {})], "Hm.", n), result(format, n, "found")]
        session.append(last)
    store.prune(keep=1)
    assert session.messages() == [user("Look it all up."), *last]


def test_idle_sessions_expire_unless_something_waits(any_store, wait):
    parent = chat(any_store.session("idle", user="mina"), 1)
    fork = parent.fork("active")
    scripted([calling("refund", amount=5)], *Bank().tools).run(any_store.session("asks"), "Go.")
    any_store.session("leased").lease(ttl=timedelta(days=3), renew=False)
    wait(days=2)
    chat(fork, 1)
    assert any_store.prune(idle=86_400, user="jun").expired == ()
    planned = any_store.prune(idle=86_400, dry_run=True)
    assert any_store.prune(idle=86_400) == planned
    assert (planned.expired, planned.held) == (("idle",), ("asks", "leased"))
    assert ids(any_store) == ["active", "asks", "leased"]
    assert len(fork.messages()) == 4


def test_a_session_written_at_the_last_moment_does_not_expire(tmp_path, wait):
    def prepare(store):
        session = chat(store.session("s"), 1)
        wait(days=2)
        return session

    def write(store, session):
        with contextlib.suppress(tk.NotFoundError):
            acknowledged.append(session.append(user("Back again.")))

    acknowledged = []
    for store, _ in at_every_write(tmp_path, prepare, lambda s: s.prune(idle=86_400), write):
        assert ids(store) == ["s"] * len(acknowledged)
        acknowledged.clear()


def test_the_stores_default_applies_when_no_rule_is_given(store_url, wait):
    with tk.open(store_url) as store:
        chat(store.session("s"), 1)
        with pytest.raises(tk.InputError, match="no rule"):
            store.prune()
        store.set_retention(idle=timedelta(days=30))
    with tk.open(store_url) as store:
        assert store.retention().idle == timedelta(days=30)
        wait(days=31)
        assert store.prune(keep=10).expired == ()
        assert store.prune().expired == ("s",)
        store.set_retention()
        assert dump(store) == []


@pytest.mark.parametrize("rule", [{"keep": 0}, {"keep": "3"}, {"idle": -1}, {"older_than": "30d"}])
def test_bad_rules(store, rule):
    for call in (store.prune, store.set_retention):
        with pytest.raises(tk.InputError, match=next(iter(rule))):
            call(**rule)


def test_entries_of_an_unlisted_kind_stay(store, session, monkeypatch):
    session.state["a"] = 1
    del session.state["a"]
    monkeypatch.delitem(KEEPERS, Kind.STATE)
    chat(session, 3)
    store.prune(keep=1)
    assert [entry.seq for entry in session.entries()] == [1, 2, 7, 8]


def with_blobs(store):
    session = store.session("s", user="mina")
    for turn in range(40):
        session.append(user(large(turn)))
    return session


def test_a_killed_prune_is_finished_by_the_next(tmp_path):
    for store, session in at_every_write(tmp_path, with_blobs, lambda s: s.prune(keep=2), kill):
        assert len(session.messages()) in (2, 40)
        store.prune(keep=2)
        stats = store.stats()
        assert (stats.entries, stats.blobs, stats.unfinished) == (2, 2, 0)


def test_writes_at_any_moment_of_a_prune_stay_whole(tmp_path):
    def intrude(store, session):
        session.append(user(large(0)))  # a blob that is about to be freed
        with contextlib.suppress(tk.NotFoundError):
            session.fork("fork", at=10)

    for store, session in at_every_write(tmp_path, with_blobs, lambda s: s.prune(keep=2), intrude):
        assert session.messages() == [user(large(turn)) for turn in (38, 39, 0)]
        if "fork" in ids(store):
            assert store.session("fork").messages() == [user(large(turn)) for turn in range(10)]


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
@pytest.mark.every_backend
def test_two_prunes_beside_a_conversation(backend, request):
    any_store = tk.open(request.getfixturevalue(f"{backend}_url"))
    request.addfinalizer(any_store.close)
    session, done, failures = any_store.session("s"), threading.Event(), []

    def prune():
        try:
            while not done.wait(0.01):
                failures.extend(any_store.prune(keep=4).skipped)
        except tk.ThreadkeepError as error:
            failures.append(error)

    threads = [threading.Thread(target=prune) for _ in range(2)]
    session.context("anthropic", policy=SMALL)
    for thread in threads:
        thread.start()
    try:
        for turn in range(20):
            session.state["turn"] = large(turn % 3)
            chat(session, 2)
            request = session.context("anthropic", policy=SMALL).request
            assert any_store.session("s").context().request == request
            assert any_store.session("s").state["turn"] == large(turn % 3)
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert failures == []
    any_store.prune(keep=4)
    assert any_store.stats().entries < session.head / 2
    assert any_store.check().problems == ()


def observed(session, inputs):
    try:
        request = repr(session.context(**inputs).request)
    except tk.BudgetError:
        request = None
    return request, session.head, dict(session.state), session.pins(), session.notes()


@pytest.mark.parametrize("seed", slow_after(4, SEEDS))
def test_pruning_changes_no_request_state_or_pin(store, seed):
    format = FORMATS[seed % len(FORMATS)]
    chatter = Chatter(seed, [format])
    inputs = random_inputs(chatter, format)
    inputs["policy"] = tk.Policy(budget=chatter.random.choice([1200, 2500]), recall=0)
    sessions, lost = [store.session("0")], 0
    for step in range(1, 200):
        session = chatter.random.choice(sessions[-2:])
        with contextlib.suppress(ValueError):  # it chose an entry that is gone
            write_something(session, chatter)
        if chatter.chance(0.3):
            session.state[chatter.random.choice("abc")] = chatter.random.choice([step, large(step)])
        if chatter.chance(0.02):
            sessions.append(session.fork(str(step)))
        if chatter.chance(0.4):
            observed(session, inputs)
        if step % 33 == 0:
            if len(sessions) > 2:
                store.delete(sessions.pop(0).id)
            before = [observed(session, inputs) for session in sessions]
            lost += store.prune(keep=chatter.random.choice([1, 5, 30])).entries
            assert [observed(store.session(s.id), inputs) for s in sessions] == before
            assert [observed(session, inputs) for session in sessions] == before
            assert store.check().problems == ()
    assert lost
    for session in sessions:
        store.delete(session.id)
    ledger = (keys.LEDGER_PREFIX, keys.USER_CALLS_PREFIX)
    assert [row for row in dump(store) if not row.partition.startswith(ledger)] == []
