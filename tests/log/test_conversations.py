"""What a chat product needs: a sidebar, a page of history, an edit button, and a search."""

import random
from collections import Counter

import pytest

import threadkeep as tk
from tests.admin.kit import at_every_write, kill
from tests.agent.kit import Bank, Crash, awaiting, calling, scripted, sent
from tests.histories import assistant, user
from tests.memory.kit import Pupil, lesson, teach, texts
from tests.summaries.scripts import shown, summariser, turns
from threadkeep._storage import clock
from threadkeep.backends import SQLiteBackend
from threadkeep.integrations.adapter._callers import link_subagent


class Counting(SQLiteBackend):
    def __init__(self):
        super().__init__(":memory:")
        self.counts = Counter()

    def get(self, rows):
        self.counts["rows"] += len(rows)
        return super().get(rows)

    def scan(self, *arguments, **options):
        rows = super().scan(*arguments, **options)
        self.counts["rows"] += len(rows)
        return rows

    def commit(self, operations):
        self.counts["commits"] += 1
        return super().commit(operations)

    def used(self, what, work):
        self.counts.clear()
        work()
        return self.counts[what]


def ids(page):
    return [info.id for info in page]


def pages(fetch, **options):
    page = fetch(**options)
    yield page
    while page.cursor:
        yield (page := fetch(**options, cursor=page.cursor))


@pytest.fixture
def moment(monkeypatch):
    """The clock, which moves by a millisecond whenever it is read."""
    now = [clock.now()]

    def tick():
        now[0] += 1_000
        return now[0]

    monkeypatch.setattr(clock, "now", tick)
    return now


def test_a_sidebar(any_store):
    first, second = (any_store.session(id, user="mina", app="shop") for id in ("a", "b"))
    any_store.session("c", user="mina")
    link_subagent(second, any_store.session("helper", user="mina", app="shop"))
    before = first.info()
    first.describe(title="제주 여행", metadata={"channel": "web"})
    first.describe(archived=True)
    awaiting(first, lambda twin: twin.describe(title="Jeju"))

    [_, info] = any_store.sessions(user="mina", app="shop")
    assert (info.id, info.title, info.metadata, info.archived) == (
        "a",
        "Jeju",
        {"channel": "web"},
        True,
    )
    assert (info.updated, info.head) == (before.updated, before.head)
    for whose in ({"app": "shop"}, {"user": "mina", "app": "shop"}):
        assert ids(any_store.sessions(**whose, archived=False)) == ["b"]
        assert ids(any_store.sessions(**whose, archived=True)) == ["a"]
        assert ids(any_store.sessions(**whose, subagents=True)) == ["b", "helper", "a"]
    assert ids(any_store.sessions(user="mina", app=None)) == ["c"]
    fork = first.fork("a2").info()
    assert (fork.title, fork.archived) == ("Jeju", False)

    first.append(user("Still archived."))
    assert ids(any_store.sessions(archived=True)) == ["a"]
    first.describe(title=None, metadata=None, archived=False)
    info = any_store.sessions(archived=False)[0]
    assert (info.id, info.title, info.metadata) == ("a", None, {})
    assert any_store.check().problems == ()


@pytest.mark.parametrize(
    "bad",
    [
        {"title": 3},
        {"title": "x" * 1001},
        {"metadata": [1]},
        {"metadata": {"a": object()}},
        {"metadata": {"a": "x" * 9000}},
        {"title": "Fine", "archived": "no"},
    ],
)
def test_a_bad_description_changes_nothing(session, bad):
    with pytest.raises(tk.InputError, match=[*bad][-1]):
        session.describe(**bad)
    assert session.info().title is None


def test_a_title_goes_with_its_session_though_a_fork_stays(tmp_path):
    with tk.open(tmp_path / "a.db") as store:
        session = store.session("a", user="mina")
        session.append(user("Hi"))
        session.fork("b")
        session.describe(title="Divorce papers", archived=True)
        store.delete("a")
        with pytest.raises(tk.NotFoundError):
            session.describe(title="Again")
        assert (ids(store.sessions()), store.check().problems) == (["b"], ())
    assert b"Divorce" not in (tmp_path / "a.db").read_bytes()


@pytest.mark.parametrize("seed", range(4))
def test_pages_are_in_the_order_of_the_last_writes(store, moment, seed):
    chance, order, archived = random.Random(seed), [], set()
    for _ in range(150):
        moment[0] += chance.choice([0, 0, 10**5, 10**7])
        session = store.session(id := str(chance.randrange(40)), user="mina")
        session.state["n"] = session.head
        order = [id, *(other for other in order if other != id)]
        if chance.random() < 0.2:
            archived ^= {id := chance.choice(order)}
            store.session(id).describe(archived=id in archived)
    for whose in ({}, {"user": "mina"}):
        for wanted in (None, True, False):
            found = pages(store.sessions, **whose, archived=wanted, limit=chance.randint(1, 7))
            expected = [id for id in order if wanted in (None, id in archived)]
            assert [id for page in found for id in ids(page)] == expected


def test_a_page_of_sessions_costs_the_same_however_many_there_are(moment):
    backend, costs = Counting(), []
    with tk.open(backend) as store:
        # With fewer, a list ends within what a scan reads ahead, which makes a page cheaper.
        for start, end in ((0, 200), (200, 2000)):
            for n in range(start, end):
                store.session(str(n), user="mina", app="shop" if n % 2 else None).state["n"] = n

            def two_pages():
                for whose in ({"user": "mina"}, {"user": "mina", "app": "shop"}):
                    store.sessions(
                        **whose, limit=10, cursor=store.sessions(**whose, limit=10).cursor
                    )

            costs.append(backend.used("rows", two_pages))
    assert costs[1] <= 1.2 * costs[0]


def test_pages_of_history_add_up_to_the_whole(any_store):
    session = any_store.session("a")
    turns(session, 6)
    session.replace(2, assistant("Changed."))
    session.withdraw(5)
    session.pin("A rule.")
    session = session.fork("b")
    session.append(user("Last."), at="2026-03-01T09:30+09:00")
    session.replace(11, user("Edited."))
    whole = session.history()
    assert [one.text for one in whole] == [one["content"] for one in session.messages()]
    assert (whole[-1].role, whole[-1].at.isoformat()) == ("user", "2026-03-01T09:30:00+09:00")
    for limit in (1, 5, 12):
        found = list(pages(session.history, limit=limit))
        assert [one for page in reversed(found) for one in page] == whole and all(found)
    assert [one.seq for one in session.history(at=6, limit=2)] == [5, 6]
    with pytest.raises(tk.InputError, match="not a cursor"):
        session.history(cursor="last")


def test_the_last_page_of_history_reads_no_more_of_a_long_session():
    backend, costs = Counting(), []
    with tk.open(backend) as store:
        session = store.session("a")
        for count in (50, 450):
            for n in range(count):
                session.append(user(f"Message {n}"))
            costs.append(backend.used("rows", lambda: session.history(limit=20)))
    assert costs[0] == costs[1]


def test_a_rewind_is_one_commit():
    backend = Counting()
    with tk.open(backend) as store:
        turns(session := store.session("a"), 150)
        with pytest.raises(tk.ConflictError):
            session.rewind(3, expect=2)
        assert backend.used("commits", lambda: session.rewind(3)) == 1
        assert [one.seq for one in session.history()] == [1, 2]
        assert len(session.history(at=300)) == 300
        with pytest.raises(tk.NotFoundError, match="withdrawn"):
            session.rewind(4)
        with pytest.raises(tk.InputError, match="not a message"):
            session.rewind(session.pin("A rule."))


def test_a_rewind_keeps_the_applications_rules_and_what_cannot_be_undone(session):
    session.note("decision", "Go by train.")
    seq = session.append(user("My budget is $500."))
    session.pin("My budget is $500.")
    session.pin("Never refund over $200.")
    session.note("decision", "Take first class.")
    session.note("done", "Paid the deposit.", irreversible=True)
    session.state["step"] = 2
    assert awaiting(session, lambda twin: twin.rewind(seq)) == session.head
    assert [one.text for one in session.pins()] == ["Never refund over $200."]
    assert [one.text for one in session.notes()] == ["Go by train.", "Paid the deposit."]
    assert session.state["step"] == 2


def test_a_rewind_takes_back_what_was_learned(store):
    pupil = Pupil(lesson("I live in Busan", "Lives in Busan"), lesson("I like jazz", "Likes jazz"))
    teach(store, pupil, "I live in Busan.", "Hm.", "I like jazz.")
    memory = store.memory("mina")
    assert len(memory.list()) == 2
    store.session("chat").rewind(2)
    assert texts(memory.list()) == ["Lives in Busan"]
    assert "jazz" not in repr(texts(memory.recall("jazz")))
    assert store.jobs() == []


def test_a_rewind_that_is_killed_anywhere_takes_back_all_or_nothing(tmp_path):
    def prepare(store):
        teach(store, Pupil(lesson("I like jazz", "Likes jazz")), "Hello.", "Hm.", "I like jazz.")

    def rewind(store):
        store.session("chat").rewind(2)

    ends = set()
    for store, _ in at_every_write(tmp_path, prepare, rewind, kill):
        store.drain()
        ends.add((len(store.session("chat").history()), len(store.memory("mina").list())))
        assert store.jobs() == []
    assert ends == {(3, 1), (1, 0)}


@pytest.mark.parametrize("folds", [True, False])
def test_an_edit_of_a_dropped_turn_brings_back_those_before_it(session, folds):
    policy = tk.Policy(budget=900, recall=0)
    turns(session, 20)
    if folds:
        session.fold(model=summariser())
    assert "Answer 1. " * 9 not in shown(session, policy)
    session.rewind(5)
    session.append(user("Something else."))
    said = shown(session, policy)
    assert "Answer 0. " * 9 in said and "Answer 1. " * 9 in said and "Something else." in said
    assert not any(f"number {n}." in said for n in range(2, 20))
    assert session.folds() == []


def test_a_rewind_ends_a_call_that_waits_for_approval(store, session):
    bank = Bank()
    agent = scripted([calling("refund", amount=5), "Fine."], *bank.tools)
    assert agent.run(session, "Refund 5.").pending
    session.rewind(1)
    assert session.pending() == store.pending() == session.notes() == []
    assert (agent.run(session, "Never mind.").text, bank.done) == ("Fine.", [])


def test_after_a_rewind_the_model_knows_which_tools_ran(store, session):
    def ship():
        raise Crash

    agent = scripted([calling("mail", to="jun"), calling("ship"), "Hm."], *Bank().tools, ship)
    with pytest.raises(Crash):
        agent.run(session, "Mail Jun, then ship.")
    session.rewind(1)
    assert store.pending() == []
    agent.run(session, "Mail Sora.")
    assert "not undone: mail." in sent(agent) and "The call ship began" in sent(agent)
    assert "jun" not in sent(agent).lower()
    session.rewind(session.history()[0].seq)
    assert len(session.notes()) == 2


def test_the_operator_finds_any_session_and_recall_no_more_than_before(any_store):
    store, long = any_store, "Filler. " * 1000
    store.session("nobody's").append(user(f"{long}The Straße kettle leaks.{long}"))
    store.session("private", user="jun", private=True).append(user("주전자가 새요. Kettle!"))
    store.session("titled", user="jun", app="shop").describe(title="Kettle refund")
    edited = store.session("edited", user="mina")
    edited.append([user("A kettle."), assistant("Which kettle?"), user("Content of a role.")])
    edited.replace(1, user("A teapot."))
    edited.withdraw(2)

    def found(query, **options):
        return [
            one.session.id for page in pages(store.search, query=query, **options) for one in page
        ]

    assert found("KETTLE", limit=1) == ["titled", "private", "nobody's"]
    assert found("kettle", user=None) == found("strasse leaks") == ["nobody's"]
    assert found("kettle", app="shop") == ["titled"]
    assert (found("주전자"), found("teapot role"), found("user")) == (["private"], ["edited"], [])
    [match] = store.search("leaks")
    assert (match.seq, match.role) == (1, "user")
    assert "kettle leaks" in match.text and len(match.text) < 250
    assert store.memory("mina").recall("kettle") == store.memory("jun").recall("kettle") == []
    with pytest.raises(tk.InputError, match="query"):
        store.search(" ")


@pytest.mark.parametrize("query", ['"big world"', '"hello big" zx99', "부산", "778899", "true"])
def test_search_finds_what_is_not_stored_as_it_reads(store, query):
    session = store.session("a")
    parts = [{"text": "Hello big"}, {"text": "world"}]
    answer = {"name": "f", "response": {"order": 778899, "ok": True}}
    session.append({"role": "user", "parts": parts})
    session.append(
        {"role": "model", "parts": [{"functionCall": {"name": "f", "args": {"a": "ZX99"}}}]}
    )
    session.append({"role": "user", "parts": [{"functionResponse": answer}]})
    session.append({"role": "tool", "tool_call_id": "c", "content": r'{"city": "\ubd80\uc0b0"}'})
    assert [match.session.id for match in store.search(query)] == ["a"]
    assert not store.search(query + " 1234")
