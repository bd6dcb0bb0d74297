import pytest

import threadkeep as tk
from tests.memory.kit import ROOMY, Pupil, ask, assistant, lesson, sent, teach, tool_use, user
from tests.uncached import uncached

PLAIN = tk.Policy(budget=20_000, recall=1_000, cache="off")
BRIEF = lesson("keep answers short", "Keep answers short.", kind="procedure", topic="length")


def turn(session, text):
    session.append(user(text))
    messages = session.context("anthropic", system="Be kind.", policy=PLAIN).request["messages"]
    session.append(assistant("I see."))
    return messages


@pytest.mark.parametrize(
    ("said", "question"),
    [
        ("My locker code is ZX-4471.", "What is my locker code?"),
        ("사물함 번호는 4471이에요", "사물함 번호가 뭐였죠?"),
    ],
)
def test_a_second_session_recalls_the_first_and_a_restart_changes_nothing(
    store_url, said, question
):
    with tk.open(store_url) as store:
        message = user(said) | {"name": "Mina"}
        store.session("first", user="mina").append(message, at="2024-03-01T00:30+09:00")
        store.memory("mina").remember("Speaks Korean", kind="profile", at="2024-01-01")
        first = turn(store.session("second", user="mina"), question)
        assert f"[2024-03-01 user Mina] {said}" in str(first)
        assert "[2024-01-01 memory] Speaks Korean" in str(first)
        store.memory("mina").remember("Speaks Korean", kind="profile", at="2023-01-01")
        assert "4471" not in ask(store, question, name="joon")
    with tk.open(store_url) as store:
        second = turn(uncached(store, "second"), question)
        assert second[:1] == first
        assert str(second).count("4471") == str(second).count("Speaks Korean") == 1


def test_a_question_that_nothing_answers_injects_nothing(store):
    store.session("other", user="mina").append(user("I am allergic to peanuts."))
    store.session("first", user="mina").append(user("What is the best way to cook rice?"))
    assert "threadkeep" not in ask(store, "What is the capital of Peru?")


def test_recall_stays_within_its_tokens(store):
    store.session("a", user="mina").append([user(f"Tulip {n} blooms red") for n in range(200)])
    session = store.session("b", user="mina")
    session.append(user("Tulip blooms?"))
    without, with_recall = (
        session.context("anthropic", policy=tk.Policy(recall=n, count_tokens=len), preview=True)
        for n in (0, 600)
    )
    assert 500 < with_recall.tokens - without.tokens <= 600


def test_changes_arrive_at_a_later_turn_and_leave_the_prefix(store, memory, session):
    memory.remember("Lives in Busan", kind="profile", topic="home")
    cats = memory.remember("Has two cats", kind="profile")
    first = turn(session, "Hello")
    memory.remember("Lives in Daegu", topic="home")
    memory.correct(cats.id, "Has three cats")
    second = turn(session, "Hello again")
    assert second[:1] == first
    for news in ("no longer true] Lives in Busan", "] Lives in Daegu", "corrected] Has three cats"):
        assert news in str(second[-1])
    assert "threadkeep" not in str(turn(session, "And again")[-1])


def test_what_was_learned_from_a_turn_in_view_is_not_repeated(store):
    teach(
        store,
        Pupil(lesson("I live in Busan", "Lives in Busan", kind="profile")),
        "I live in Busan.",
    )
    assert ask(store, "Where do I live?", id="chat").count("Busan") == 1


def test_the_profile_and_dropped_turns_come_back_after_a_reduction(memory, session):
    memory.remember("Speaks Korean", kind="profile")
    session.append([user("My aunt keeps alpacas."), assistant("Lovely.")])
    session.append([user("Indeed."), assistant("Quite.")] * 2)
    policy = tk.Policy(identifiers=0, budget=1_000, recall=200)
    for n in range(12):
        session.append(user(f"Filler {n}. " + "la " * 100))
        assert sent(session, policy).count("Speaks Korean") == 1
        session.append(assistant("Yes."))
    assert "alpacas" not in sent(session, policy)
    session.append(user("What does my aunt keep?"))
    assert "alpacas" in sent(session, policy)


@pytest.mark.parametrize(
    "remove",
    [
        lambda store: store.delete("first"),
        lambda store: store.session("first").withdraw(1),
        lambda store: store.session("first").replace(1, user("Never mind.")),
        lambda store: store.memory("mina").forget_session("first"),
    ],
)
def test_a_message_that_is_removed_leaves_later_requests(any_store, remove):
    any_store.session("first", user="mina").append(user("My aunt keeps alpacas."))
    session = any_store.session("second", user="mina")
    session.append(user("What does my aunt keep?"))
    assert "alpacas" in sent(session) == sent(session)
    remove(any_store)
    assert "alpacas" not in sent(session)
    assert "alpacas" not in str(session.entries())


def test_a_shared_scope_is_read_only_when_asked(store):
    team = store.memory(scope="team")
    item = team.remember("Deploys are on Tuesdays")
    assert "Tuesdays" not in ask(store, "When are deploys?")
    policy = tk.Policy(recall=ROOMY.recall, scopes=["team"])
    assert "shared in team] Deploys" in ask(
        store, "When are deploys?", name=None, id="b", policy=policy
    )
    team.forget(item)
    assert "Tuesdays" not in sent(store.session("b"), policy)


def test_a_procedure_needs_approval_and_can_be_rolled_back(any_store):
    memory, session = any_store.memory("mina"), any_store.session("running", user="mina")
    memory.remember("Explain at length.", kind="procedure", topic="length")
    teach(any_store, Pupil(BRIEF), "Please keep answers short.", approval=False)
    first = turn(session, "Hello")
    assert "Explain at length." in str(first)
    assert "Keep answers short." not in str(first)
    [proposal] = memory.proposals()
    assert proposal.diff.endswith("-Explain at length.\n+Keep answers short.")

    assert memory.approve(proposal.item.id) == memory.approve(proposal.item.id)
    now = memory.instructions()
    assert (now.version, now.text, memory.proposals()) == (2, "- Keep answers short.", [])
    assert now.diff.endswith("-Explain at length.\n+Keep answers short.")
    second = turn(session, "Hello")
    assert second[:1] == first
    assert "withdrawn: Explain at length.\\n- Keep answers short." in str(second[-1])

    back = memory.rollback(1)
    assert (back.version, back.text) == (3, memory.instructions(1).text)
    third = turn(session, "Hello")
    assert third[:3] == second
    assert "withdrawn: Keep answers short." in str(third[-1])
    assert "- Explain at length." in str(third[-1])


def test_only_the_users_own_rule_skips_approval(store, memory):
    error = lesson("date must be ISO", "Give dates as ISO.", kind="procedure", by="tool")
    failure = tool_use("book", "Error: date must be ISO", failed=True)
    teach(store, Pupil(BRIEF, error), "Book it, and keep answers short.", *failure, approval=False)
    assert memory.instructions().text == "- Keep answers short."
    [proposal] = memory.proposals()
    assert memory.deny(proposal.item.id).trust == "tool"
    teach(store, Pupil(error), "Again.", *failure, id="again")
    assert memory.proposals() == []


def test_the_largest_rollback_is_one_commit_and_spares_what_was_forgotten(any_store):
    memory = any_store.memory("mina")
    old = [memory.remember(f"Old {n}", kind="procedure", topic=f"t{n}") for n in range(24)]
    with pytest.raises(tk.InputError, match="at most 24"):
        memory.remember("One more", kind="procedure")
    for n in range(24):
        memory.remember(f"New {n}", kind="procedure", topic=f"t{n}")
    assert memory.rollback(24).text.count("Old") == 24
    memory.forget(old[0])
    assert memory.rollback(24).text.count("Old") == 23
    with pytest.raises(tk.NotFoundError):
        memory.rollback(99)
