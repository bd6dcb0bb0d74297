"""Upkeep of what other parts store: summaries, the index, memories and checkpoints."""

import pytest

from tests.admin.kit import SMALL, chat, dump
from tests.histories import assistant, user
from threadkeep._log.summaries import Claim, FoldEntry, Summary, current_claims, last_fold
from threadkeep._storage import clock


def recalled(store, query):
    return [hit.text for hit in store.memory("mina").recall(query)]


def test_pruned_and_deleted_messages_leave_the_index(store):
    store.session("doomed-session", user="mina").append(user("My cat is called Nabi."))
    session = store.session("kept", user="mina")
    session.append([user("I fly to Jeju."), assistant("Noted."), user("I like tea.")])
    assert recalled(store, "Jeju")
    assert recalled(store, "cat")
    store.delete("doomed-session")
    store.prune(keep=1)
    assert b"doomed-session" not in b"".join(row.stored for row in dump(store))
    assert recalled(store, "cat Jeju") == []
    assert recalled(store, "tea")
    assert store.check().problems == ()


def test_memories_are_exported_and_erased(any_store):
    any_store.session("s", user="mina").append(user("I fly to Jeju."))
    any_store.memory("mina").remember("Allergic to peanuts.")
    assert len(recalled(any_store, "Jeju peanuts")) == 2
    assert "Allergic to peanuts." in repr(any_store.export(user="mina")["memories"])
    assert any_store.check().problems == ()
    any_store.erase(user="mina")
    assert recalled(any_store, "Jeju peanuts") == []
    assert dump(any_store) == []


def test_prune_removes_expired_memories_of_a_user_with_no_session(store, monkeypatch):
    store.memory("mina").remember("Staying at the Lotte.", ttl=60)
    now = clock.now
    monkeypatch.setattr(clock, "now", lambda: now() + 120 * clock.SECOND)
    store.prune(keep=1, dry_run=True)
    assert b"Lotte" in b"".join(row.stored for row in dump(store))
    store.prune(keep=1)
    assert b"Lotte" not in b"".join(row.stored for row in dump(store))


def test_a_withdrawn_claim_does_not_come_back(store, session):
    chat(session, 2)
    claims = tuple(Claim("Requests", "", "user", (seq,), "question") for seq in (1, 3))
    session._log.append([FoldEntry(Summary(1, 5, 4, claims, "scripted")).draft()])
    session.withdraw(1)
    chat(session, 30).context("anthropic", policy=SMALL)
    assert store.prune(keep=1).entries > 4
    reader = session._log.reader()
    assert current_claims(reader, last_fold(reader)[1].summary) == claims[1:]


@pytest.mark.parametrize("rule", ["older_than", "keep"])
def test_a_graph_loses_old_checkpoints_and_resumes(store, rule):
    graphs = pytest.importorskip("langgraph.graph")
    from threadkeep.integrations.langgraph import ThreadkeepSaver

    def build():
        builder = graphs.StateGraph(graphs.MessagesState)
        builder.add_node("reply", lambda state: {"messages": [("ai", str(len(state["messages"])))]})
        builder.add_edge(graphs.START, "reply")
        return builder.compile(checkpointer=ThreadkeepSaver(store))

    graph, config = build(), {"configurable": {"thread_id": "t"}}
    for turn in range(5):
        graph.invoke({"messages": [("user", f"Turn {turn}")]}, config)
    rules = {"older_than": 0} if rule == "older_than" else {"keep": 1}
    before = graph.get_state(config).values
    store.prune(**rules, dry_run=True)
    assert len(list(graph.get_state_history(config))) == 15
    store.prune(**rules)
    assert len(list(build().get_state_history(config))) <= 2
    assert build().get_state(config).values == before
    assert graph.invoke({"messages": [("user", "Again")]}, config)["messages"][-1].content == "11"
    assert store.check().problems == ()
    store.delete("t")
    assert dump(store) == []
