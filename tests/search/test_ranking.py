from datetime import UTC, datetime, timedelta

import pytest

import threadkeep as tk
from tests.search.searching import MINA, apart, assistant, find, put, search, texts, user
from threadkeep._search.query import EntryRange, Query
from threadkeep._search.ranking import scoring
from threadkeep._storage import clock, keys


def micros(text):
    return clock.read_time(text, "time")[0]


def test_an_answer_is_found_through_its_question(store, session):
    session.append([assistant("Which instrument do you play?"), user("The oboe, since school.")])
    apart(store, "Lovely weather")
    assert texts(store, "instrument") == [
        "Which instrument do you play?",
        "The oboe, since school.",
    ]


@pytest.mark.parametrize(
    ("keyword", "statement", "question"),
    [
        ("standup", "We hold our standup on Slack.", "Where is the standup?"),
        ("회의", "회의는 Slack에서 해요.", "회의를 어디서 하죠?"),
    ],
)
def test_a_keyword_finds_a_statement_before_a_question(store, keyword, statement, question):
    apart(store, statement, question)
    assert texts(store, keyword) == [statement, question]


@pytest.mark.parametrize("names", [("Ana", "Bo"), ("민수", "지영")])
def test_a_named_speaker_comes_first(store, names):
    for name in names:
        store.session(name, user="mina").append(user("I went climbing", name=name))
    for name in names:
        query = f"Where did {name} climb?" if name.isascii() else f"{name}는 climbing 했어?"
        assert find(store, query)[0].speaker == name


@pytest.mark.parametrize(
    ("query", "wanted"),
    [
        ("Which scarf did Ana give Bo?", {"Ana"}),
        ("Which scarf did Bo give Ana?", {"Bo"}),
        ("Which scarf do Ana and Bo like?", {"Ana", "Bo"}),
        ("민수가 지영에게 준 scarf", {"민수"}),
        ("민수한테 지영이 준 scarf", {"지영"}),
        ("민수랑 지영이 산 scarf", {"민수", "지영"}),
    ],
)
def test_of_two_named_speakers_the_subject_comes_first(store, query, wanted):
    for name in ("Ana", "Bo", "민수", "지영"):
        store.session(name, user="mina").append(user("I knitted a scarf", name=name))
    found = find(store, query)
    assert {hit.speaker for hit in found if hit.score > found[0].score / 2} == wanted


@pytest.mark.parametrize(
    ("when", "wanted"),
    [
        ("on 1 March 2024", 0),
        ("in June", 1),
        ("2024년 3월에", 0),
        ("2024-06-10", 1),
        ("yesterday", 2),
    ],
)
def test_a_named_date_comes_first(store, when, wanted):
    times = ["2024-03-01T00:30+09:00", "2024-06-10", datetime.now(UTC) - timedelta(1), "2025-01-05"]
    for number, at in enumerate(times):
        store.session(str(number), user="mina").append(user("Cooked a stew"), at=at)
    found = find(store, f"What did I cook {when}?", limit=4)
    # In June, yesterday is in June too.
    assert str(wanted) in [hit.session for hit in found if hit.score == found[0].score]
    assert found[0].score > found[-1].score
    assert find(store, f"What did we talk about {when}?", relevant_only=True)


def test_long_replies_do_not_crowd_out_the_user(store):
    advice = "A marathon takes training, and marathon training takes rest and planning. " * 12
    for number in range(8):
        store.session(str(number), user="mina").append([user("Any tips?"), assistant(advice)])
    apart(store, "By the way, my marathon is in Chuncheon, so I began training after work.")
    assert "Chuncheon" in texts(store, "Where is the marathon that I am training for?")[0]
    assert find(store, "What did you say about marathon training?")[0].role == "assistant"


def test_scores_do_not_depend_on_other_users(store):
    apart(store, "I like jazz", "I like tea and jazz records")
    before = find(store, "jazz tea")
    apart(store, *["jazz jazz"] * 5, owner="joon")
    assert len(search(store).find([keys.user("joon")], Query("jazz"))) == 5
    search(store).rebuild(MINA)
    assert find(store, "jazz tea") == before


def test_filters(store):
    store.session("a", user="mina").append(user("plum one"), at="2024-01-01")
    store.session("b", user="mina").append(assistant("plum two"), at="2024-02-01")
    put(store, "old", "plum old", valid_from=0, valid_until=micros("2024-01-15"))
    put(store, "new", "plum new", "profile", valid_from=micros("2024-01-15"))
    put(store, "expired", "plum expired", expires=micros("2024-06-01"))

    def found(**filters):
        return {text.split()[1] for text in texts(store, "plum", **filters)}

    assert found() == {"one", "two", "new"}
    assert found(as_of=micros("2024-01-10")) == {"one", "old"}
    assert found(kinds=["profile"]) == {"new"}
    assert found(kinds=["message"]) == {"one", "two"}
    assert found(sessions=["a", "unknown"]) == {"one"}
    assert found(since=micros("2024-01-01"), until=micros("2024-02-01")) == {"one"}
    assert found(exclude=[EntryRange("a")], accept=lambda hit: hit.document is None) == {"two"}
    assert found(limit=0) == set()


def test_a_hit_that_does_not_fit_the_budget_is_passed_over(store):
    apart(store, "plum jam " * 50, "a plum")
    assert texts(store, "plum jam", budget=10) == ["a plum"]


@pytest.mark.parametrize(
    ("query", "injects"),
    [
        ("What is my sister's name?", True),
        ("Any snack ideas for the long flight tomorrow? Maybe something with peanuts", True),
        ("내가 못 먹는 음식이 뭐였지?", True),
        ("회의 어디서 하지?", True),
        ("What is the capital of Australia?", False),
        ("How do I reverse a linked list?", False),
        ("ok, thanks, sounds great", False),
        ("회사 주소가 뭐야?", False),
        ("", False),
    ],
)
def test_a_question_that_nothing_answers_gets_nothing(store, query, injects):
    apart(
        store,
        "My sister is called Yuna, thanks",
        "저는 매운 음식을 못 먹어요",
        "회의는 Slack에서 한다",
    )
    put(store, "nuts", "Allergic to peanuts.")
    assert bool(find(store, query, relevant_only=True)) == injects


def test_the_question_itself_does_not_make_its_neighbours_relevant(store, session):
    session.append([user("I keep bees"), assistant("Lovely"), user("Explain transistors")])
    assert not find(
        store, "Explain transistors", relevant_only=True, exclude=[EntryRange("test", 3)]
    )
    assert not find(store, "Explain transistors", relevant_only=True, accept=lambda h: h.seq != 3)


def test_a_reranker_decides_the_order():
    with tk.open(":memory:", reranker=lambda _, found: map(len, found)) as store:
        apart(store, "plum", "a plum among many other words")
        assert texts(store, "plum", limit=1) == ["a plum among many other words"]


@pytest.mark.parametrize(
    "broken", [lambda *_: 1 / 0, lambda *_: [1], lambda *_: [float("nan")] * 2]
)
def test_a_broken_reranker_is_reported_and_skipped(broken, caplog):
    with tk.open(":memory:", reranker=broken) as store:
        apart(store, "plum", "a plum among many other words")
        assert texts(store, "plum", limit=1) == ["plum"]
    assert "reranker failed" in caplog.text


def test_scoring_only_candidates_gives_the_same_best_hits_and_loses_none(store, monkeypatch):
    for number in range(12):
        said = [user(f"kayak {'paddle ' * (n % 3)}{'river ' * number}w{n}") for n in range(20)]
        store.session(f"s{number}", user="mina").append(said)
    whole = find(store, "kayak paddle w7", limit=None)
    monkeypatch.setattr(scoring, "_CANDIDATES", 20)
    monkeypatch.setattr(scoring, "_CROWD", 1)
    narrowed = find(store, "kayak paddle w7", limit=None)
    assert [hit.text for hit in narrowed[:5]] == [hit.text for hit in whole[:5]]
    assert sorted(hit.text for hit in narrowed) == sorted(hit.text for hit in whole)
    assert sorted(narrowed, key=lambda hit: -hit.score) == narrowed
