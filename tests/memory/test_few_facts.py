"""A user's facts are all given at a session's start while they are few."""

import pytest

import threadkeep as tk
from tests.memory.kit import Pupil, ask, assistant, lesson, sent, teach, user
from threadkeep._storage import clock

DEFAULT = tk.Policy()


def turn(session, text):
    session.append(user(text))
    messages = session.context("anthropic", policy=tk.Policy(cache="off")).request["messages"]
    session.append(assistant("I see."))
    return messages


def crowd(memory, count=81):
    for number in range(count):
        memory.remember(f"Owns stamp s{number}")


@pytest.mark.parametrize("fact", ["Uses a wheelchair", "술을 마시지 않는다"])
def test_a_fact_that_shares_no_word_is_given_once_and_the_prefix_holds(memory, session, fact):
    memory.remember(fact)
    first = turn(session, "Plan my Saturday evening.")
    assert fact in str(first)
    second = turn(session, f"{fact.split()[-1]}?")
    assert second[:1] == first and "threadkeep" not in str(second[1:])
    memory.remember("Plays the oboe")
    third = turn(session, "Go on.")
    assert third[:3] == second and "Plays the oboe" in str(third[-1])


@pytest.mark.parametrize("others", [0, 81])
def test_a_replaced_fact_is_announced_with_its_successor(memory, session, others):
    memory.remember("Works at Acme", topic="employer")
    first = turn(session, "Hello")
    crowd(memory, others)
    memory.remember("Works at Borealis", topic="employer")
    second = turn(session, "Hello again")
    assert second[:1] == first
    assert "no longer true] Works at Acme" in str(second[-1])
    assert str(second).count("] Works at Borealis") == 1
    assert "threadkeep" not in str(turn(session, "And again")[-1])


def test_a_forgotten_or_expired_fact_goes(memory, session, monkeypatch):
    oboe = memory.remember("Plays the oboe")
    memory.remember("Has a cold", ttl=3_600)
    assert all(word in str(turn(session, "Hello")) for word in ("oboe", "cold"))
    memory.forget(oboe)
    assert "oboe" not in str(turn(session, "Hello"))
    later = clock.now() + 2 * clock.DAY
    monkeypatch.setattr(clock, "now", lambda: later)
    assert "cold" not in str(turn(session, "Hello"))


def test_many_facts_come_only_when_relevant(store, memory):
    crowd(memory)
    memory.remember("Is vegetarian")
    assert "threadkeep" not in ask(store, "What is the capital of Peru?", policy=DEFAULT)
    request = ask(store, "Suggest a restaurant for dinner", id="other", policy=DEFAULT)
    assert "Is vegetarian" in request and "stamp" not in request


@pytest.mark.parametrize(
    "fact",
    [
        "The user's neighbour in flat {} looks after the rabbit whenever the user is abroad",
        "사용자가 한국에 가 있는 동안 토끼는 {}호에 사는 이웃이 돌봐 준다",
    ],
)
def test_the_most_facts_that_count_as_few_fit_a_default_budget(memory, session, fact):
    facts = [fact.format(number) for number in range(101, 181)]
    for one in facts:
        memory.remember(one)
    session.append(user("Hello"))
    request = str(session.context("anthropic", model="claude-opus-5").request)
    assert all(one in request for one in facts)


def test_facts_that_would_crowd_a_small_budget_are_not_given_in_part(store, memory):
    crowd(memory, 30)
    assert "stamp" not in ask(store, "Hello", policy=tk.Policy(budget=2_000))
    assert ask(store, "Hello", id="roomy", policy=DEFAULT).count("stamp") == 30


@pytest.mark.parametrize("options", [{"private": True}, {"app": "other"}])
def test_a_session_apart_gets_none(store, memory, options):
    memory.remember("Plays the oboe")
    session = store.session("apart", user="mina", **options)
    session.append(user("Do I play the oboe?"))
    assert "threadkeep" not in sent(session)


def test_a_message_is_not_given_beside_the_fact_that_says_it_all(store):
    pupil = Pupil(lesson("I live in Busan", "Lives in Busan"), lesson("I keep bees", "Keeps bees"))
    teach(store, pupil, "I live in Busan.", "I keep bees, in four hives on the roof.")
    assert ask(store, "Where do I live?").count("Busan") == 1
    assert "four hives" in ask(store, "Where do I keep bees?", id="other")
