"""What recall does for a turn in a long history, and how little it reads and writes for that."""

import pytest

import threadkeep as tk
from tests.memory.kit import ask, assistant, sent, user
from threadkeep._search.index import texts
from threadkeep._search.ranking import keywords

SMALL = tk.Policy(budget=2_000, identifiers=0)  # no record, which would keep the opening in view


def counted(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or original(*given))
    return calls


def crates(count, start=0):
    said = (f"Crate c{n} of tea has left the dock." for n in range(start, start + count))
    return [one for text in said for one in (user(text), assistant("Noted."))]


@pytest.mark.parametrize("question", ["What does my aunt keep?", "Tell me about the alpacas."])
def test_a_question_after_hundreds_of_messages_in_a_row(store, session, question):
    store.session("earlier", user="mina").append(user("My aunt keeps alpacas."))
    session.append([*(user(f"Crate {n} has left.") for n in range(400)), user(question)])
    assert "keeps alpacas" in sent(session, tk.Policy(budget=20_000))


@pytest.mark.parametrize(
    "question", ["Which tea crate left with the alpacas?", "What did I say on 3 March 2020?"]
)
def test_the_oldest_message_is_recalled_from_a_large_index(store, question):
    said = "The crate of tea left with the alpacas."
    store.session("earlier", user="mina").append(user(said), at="2020-03-03")
    store.session("cargo", user="mina").append(crates(1_500))
    assert said in ask(store, question, policy=SMALL)


def test_a_turn_scores_no_more_as_the_history_grows(store, monkeypatch):
    cargo, scored = store.session("cargo", user="mina"), []
    calls = counted(monkeypatch, keywords.Lookup, "_bm25")
    for start, count in ((0, 1_000), (1_000, 4_000)):
        cargo.append(crates(count, start))
        calls.clear()
        assert "c7 " in ask(store, "Has crate c7 of tea left?", id=f"q{start}", policy=SMALL)
        scored.append(sum(len(found.slots) for _, found in calls))
    assert scored[1] < 1.2 * scored[0]


def test_a_text_that_was_said_again_and_again_is_read_once(store, monkeypatch):
    repeated = [user("My locker is by the aquarium."), assistant("Noted.")] * 200
    store.session("earlier", user="mina").append([user("My old locker was far off."), *repeated])
    reads = counted(monkeypatch, texts.Texts, "read")
    request = ask(store, "Where is my locker?")
    assert (request.count("aquarium"), request.count("far off")) == (1, 1)
    assert len(reads) <= 3


def test_what_is_in_view_is_indexed_in_batches_and_found_once_it_is_not(store, session):
    store.session("earlier", user="mina").append(user("Good day."))
    session.append(user("First, a word on crates."))
    sent(session)
    session.append([assistant("Yes."), user("My aunt keeps alpacas.")])
    sent(session)
    assert session._log.head().behind
    session.append([assistant("Lovely."), *crates(20), user("What does my aunt keep?")])
    assert "user] My aunt keeps alpacas" in sent(session, tk.Policy(budget=500, recall=200))


@pytest.mark.parametrize("edit", ["withdraw", "replace"])
def test_an_edit_to_what_is_out_of_view_is_indexed_at_once(session, edit):
    session.append([user("My aunt keeps alpacas."), assistant("Lovely."), *crates(200)])
    session.append(user("And the crates?"))
    assert "alpacas" not in sent(session, SMALL)
    getattr(session, edit)(1, *[user("My aunt keeps bees.")] * (edit == "replace"))
    session.append([assistant("Gone."), user("What does my aunt keep?")])
    request = sent(session, SMALL)
    assert "alpacas" not in request and ("bees" in request) == (edit == "replace")


def test_a_message_recalled_from_its_own_session_goes_when_it_is_forgotten(memory, session):
    session.append([user("My aunt keeps alpacas."), assistant("Lovely."), *crates(200)])
    memory.recall("crate")
    session.append(user("What does my aunt keep?"))
    assert "alpacas" in sent(session, SMALL)
    memory.forget(memory.recall("alpacas")[0])
    assert "alpacas" not in sent(session, SMALL)


def test_a_first_session_that_is_all_in_view_needs_no_index(store, session):
    session.append(user("My aunt keeps alpacas."))
    sent(session)
    assert "_engine" not in vars(store._resources.search)
