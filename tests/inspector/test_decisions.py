"""Memory, procedures, approvals and jobs, in Chromium. Every button is pressed by keyboard."""

import pytest
from playwright.sync_api import expect

import threadkeep as tk
from tests.inspector.kit import SESSION, USER, ask_for_approval, confirm, markup
from tests.memory.kit import Pupil, lesson
from tests.server.kit import said
from threadkeep.testing import Reply, ScriptedModel, ToolCall


@pytest.fixture
def session(store):
    return store.session(SESSION, user=USER)


@pytest.fixture
def memory(store):
    return store.memory(USER)


def learn(session, memory, quote, kind="fact"):
    session.append(said(quote))
    pupil = Pupil(lesson(quote, kind=kind), judge=lambda lines: [])
    assert memory.learn(SESSION, model=pupil.model).changes


def test_a_memory_is_traced_corrected_and_forgotten(tab, session, memory):
    learn(session, memory, markup("I like"))
    tab.open("memory")
    tab.unfold()
    tab.shows_markup("user", "I like", "session")
    tab.shows("the user's word")
    tab.press("Correct")
    confirm(tab, "Save", markup("corrected"))
    tab.unfold()
    tab.shows_markup("corrected", "I like", within="ul.lines >> nth=1")
    assert [item.text for item in memory.list()] == [markup("corrected")]
    tab.press("Forget")
    tab.shows_markup("corrected", within="dialog")
    tab.page.keyboard.press("Escape")
    assert memory.list()
    tab.press("Forget")
    confirm(tab, "Forget")
    assert memory.list(all=True) == []


def test_a_refused_correction_keeps_what_was_typed(tab, memory):
    gone = memory.remember("Likes tea.")
    page = tab.open("memory", user=USER)
    memory.forget(gone.id)
    tab.refusals.append("404")
    tab.press("Correct")
    page.get_by_role("dialog").get_by_role("textbox").fill("Likes coffee.")
    tab.press("Save")
    expect(page.get_by_role("alert")).to_contain_text(gone.id)
    expect(page.get_by_role("dialog").get_by_role("textbox")).to_have_value("Likes coffee.")


def test_retired_memories_pages_and_shared_scopes(tab, store, memory):
    memory.retire(memory.remember(markup("retired"), topic=markup("topic")[:60]).id)
    for number in range(101):
        memory.remember(f"Owns item {number}.")
    store.memory(scope=markup("scope")).remember(markup("shared"))
    page = tab.open("memory", user=USER)
    expect(page.get_by_role("article")).to_have_count(100)
    tab.press("Show more")
    expect(page.get_by_role("article")).to_have_count(101)
    tab.press("With retired")
    tab.shows(markup("retired"), "topic: topic 한글")
    page.get_by_label("Shared scope").fill(markup("scope"))
    page.keyboard.press("Enter")
    tab.shows_markup("scope", "shared")


def test_a_recall_is_tried(tab, session, memory):
    memory.remember(markup("Drinks oolong"))
    session.append(said(markup("More oolong please")))
    page = tab.open("memory", user=USER, tab="recall")
    page.get_by_label("Query").fill("oolong")
    page.keyboard.press("Enter")
    tab.shows_markup("Drinks oolong", "More oolong please", "session")


@pytest.mark.parametrize("verb", ["Approve", "Deny"])
def test_a_proposed_procedure_is_a_diff(tab, session, memory, verb):
    learn(session, memory, markup("Always answer briefly"), kind="procedure")
    tab.open("memory", user=USER, tab="procedures")
    tab.shows_markup("Always answer briefly", within=".diff .added")
    tab.press(verb)
    tab.shows("Nothing awaits approval")
    assert ("briefly" in memory.instructions().text) == (verb == "Approve")


def test_erasure_has_to_be_typed(tab, store, session):
    store.session("other", user="jun")
    tab.open("memory", user=USER)
    tab.press("Erase user…")
    tab.shows("1 session", within="dialog")
    tab.shows(USER, within="dialog h2")
    tab.page.keyboard.type("erase\n")
    tab.shows("That is not the id", within="dialog")
    assert len(store.sessions()) == 2
    confirm(tab, "Erase", USER)
    assert [info.id for info in store.sessions()] == ["other"]


def test_an_approval_shows_the_real_arguments(tab, session):
    order, amount = markup("order") + "\u202e", 2**63 + 1
    agent, ran = ask_for_approval(session, order=order, amount=amount)
    tab.open("approvals")
    tab.shows(SESSION, "<img class=planted", "\\u202e", str(amount))
    tab.press("Approve")
    tab.shows("Nothing waits")
    agent.resume(session)
    assert ran == [(order, amount)]
    tab.open("session", id=SESSION)
    tab.shows("refund: awaiting approval", "refund: approved")


def test_a_denial_reaches_the_model(tab, session):
    agent, ran = ask_for_approval(session, order="A1", amount=5)
    tab.open("approvals")
    tab.press("Deny…")
    confirm(tab, "Deny", "한도를 넘었습니다")
    agent.resume(session)
    assert ran == [] and "한도를 넘었습니다" in str(agent.model.requests[-1].body)


def test_an_unknown_outcome_is_settled(tab, session):
    def charge():
        raise KeyboardInterrupt

    agent = tk.Agent(ScriptedModel([Reply(calls=[ToolCall("charge", {})]), "OK"]), tools=[charge])
    with pytest.raises(KeyboardInterrupt):
        agent.run(session, "Charge it.")
    tab.open("approvals")
    tab.shows("outcome unknown", session.pending()[0].idempotency_key)
    tab.press("It succeeded…")
    confirm(tab, "Settle", "Receipt 77")
    agent.resume(session)
    assert "Receipt 77" in str(agent.model.requests[-1].body)


def test_apps_are_shown_filtered_and_have_their_own_memory(tab, store, memory):
    app = markup("app")
    store.session("plain", user=USER)
    store.session("chat", user=USER, app=app).append([said("Hi."), said("Oolong?", "assistant")])
    store.session("review", user=USER, app=app, private=True)
    memory.remember("Likes tea.")
    store.memory(USER, app=app).remember("Likes coffee.")
    tab.open("sessions", q="oolong")
    tab.shows("Oolong?")
    page = tab.open("sessions", app=app)
    tab.shows(f"app: {app}", "private")
    expect(page.locator("tbody tr")).to_have_count(2)
    tab.open("memory", user=USER)
    tab.shows("Likes tea.")
    tab.press(f"App: {app}")
    tab.shows("Likes coffee.")
    tab.press("Forget")
    confirm(tab, "Forget")
    assert memory.list() and not store.memory(USER, app=app).list()
