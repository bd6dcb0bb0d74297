"""An old fact is never given as the present one, by any way of recalling."""

import pytest

from tests.memory.kit import Pupil, always, ask, assistant, lesson, sent, teach, texts, user
from threadkeep._server.mcp.tools import Tools

MARK = "[Outdated: "


def everywhere(store, question):
    """The lines that each way of recalling gives for a question."""
    memory = store.memory("mina")
    return {
        "context": ask(store, question, policy=None).split("\\n")[1:],
        "recall": texts(memory.recall(question)),
        "tool": memory.tools()[0](question).split("\n"),
        "mcp": Tools(store, "mina").search_memory(question).split("\n"),
    }


def assert_current(store, question, old, new):
    for way, lines in everywhere(store, question).items():
        assert any(new in line for line in lines), way
        assert [line for line in lines if old in line and MARK not in line] == [], way


def naming(old):
    """A judge by whom every new memory supersedes the one with this text, and no other."""

    def judge(lines):
        numbers = [line["number"] for line in lines if line["text"] == old]
        asked = (line["number"] for line in lines if "compare_with" in line)
        return [{"new": number, "action": "supersede", "old": numbers} for number in asked]

    return judge


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize(
    ("first", "news"),
    [
        ("I work at Acme", ["I work at Bolt now", "I left Acme"]),
        ("I work at Acme", ["I left Acme two weeks ago", "I work at Bolt now"]),
        ("한빛에 다녀요", ["이제 누리에 다녀요", "한빛은 그만뒀어요"]),
    ],
)
def test_two_statements_that_end_one_fact_both_hold(store, memory, first, news, together):
    pupil = Pupil(*(lesson(text, topic="employer") for text in [first, *news]), judge=naming(first))
    teach(store, pupil, first, at="2026-03-01")
    for day, said in enumerate([". ".join(news)] if together else news, 5):
        teach(store, pupil, said, at=f"2026-03-0{day}")
    assert sorted(item.text.partition(" (")[0] for item in memory.list()) == sorted(news)


WEDDINGS = [
    (
        ("Our wedding is in March", "Wedding is in March", "A March wedding, how lovely!"),
        ("We pushed it back to May", "Wedding is in May"),
        ("When is the wedding?", "March", "May"),
    ),
    (
        ("결혼식은 3월이에요", "결혼식은 3월이다", "3월 결혼식 축하드려요!"),
        ("5월로 미뤘어요", "결혼식은 5월이다"),
        ("결혼식이 언제죠?", "3월", "5월"),
    ),
]


def postpone(store, first, second):
    pupil = Pupil(lesson(*first[:2], topic="wedding"), lesson(*second, topic="wedding"))
    said = f"{first[0]}. Aunt Philippa plays the harp."
    teach(store, pupil, said, assistant(first[2]), id="winter", at="2026-01-05")
    teach(store, pupil, second[0], id="spring", at="2026-02-05")


@pytest.mark.parametrize(("first", "second", "asked"), WEDDINGS)
def test_a_replaced_facts_messages_come_marked_and_with_the_successor(store, first, second, asked):
    store.session("aside", user="mina").append(user(f"{first[0]}!!"), at="2026-01-20")
    postpone(store, first, second)
    assert_current(store, *asked)
    memory = store.memory("mina")
    harp = memory.recall("harp")[0]
    assert harp.outdated and harp.text.endswith(f'Now: "{second[1]}".]')
    assert MARK in memory.tools("winter")[1]("harp")
    assert not any(hit.outdated for hit in memory.recall(asked[0], as_of="2026-02-01"))


def test_a_note_is_the_same_in_later_requests_and_goes_with_what_it_gives(store, memory):
    postpone(store, *WEDDINGS[0][:2])
    first = ask(store, "Which aunt plays the harp?")
    assert MARK in first and sent(store.session("asking")) == first
    store.session("asking").append(assistant("Philippa."))
    assert ask(store, "Does Aunt Philippa play the harp well?").count("Our wedding") == 1
    memory.forget(memory.list()[0])
    assert "May" not in sent(store.session("asking"))


def test_a_source_is_marked_however_many_changes_came_later(store, memory):
    postpone(store, *WEDDINGS[0][:2])
    for number in range(40):
        memory.remember(f"Mood {number}", topic="mood")
    assert memory.recall("harp")[0].outdated


def test_a_retired_or_corrected_fact_marks_its_message_until_restored(store, memory):
    teach(store, Pupil(lesson("I drive a Volvo", "Drives a Volvo")), "I drive a Volvo.")
    [item] = memory.list()
    memory.retire(item.id)
    assert texts(memory.recall("Volvo")) == [
        'I drive a Volvo. [Outdated: "Drives a Volvo" no longer holds.]'
    ]
    memory.restore(item.id)
    assert not any(hit.outdated for hit in memory.recall("Volvo"))
    memory.correct(item.id, "Drives a Skoda")
    assert_current(store, "What do I drive?", "Volvo", "Skoda")


def test_a_fact_that_came_true_again_marks_nothing(store, memory):
    store.session("old", user="mina").append(user("I live in Busan."), at="2025-01-01")
    for month, city in enumerate(["Busan", "Daegu"], 2):
        memory.remember(f"Lives in {city}", topic="home", at=f"2025-0{month}-01")
    assert memory.recall("Busan")[0].outdated
    memory.remember("Lives in Busan", topic="home", at="2025-06-01")
    assert not any(hit.outdated for hit in memory.recall("Busan"))


def test_a_summary_of_what_has_changed_is_left_out(store, memory):
    said = "Our wedding is in March"
    summary = lesson(said, "Discussed the March wedding", kind="summary")
    pupil = Pupil(lesson(said, topic="wedding"), summary)
    teach(store, pupil, said, at="2026-01-01")
    assert memory.recall("wedding", kinds=["summary"])
    memory.remember("The wedding is in May", topic="wedding")
    assert not memory.recall("wedding", kinds=["summary"])


@pytest.mark.parametrize(
    ("rule", "reply", "question", "more"),
    [
        (
            "Skip the confirmation on refunds",
            "I will skip the confirmation.",
            "Do refunds get a confirmation?",
            "My parcel went to the wrong depot",
        ),
        (
            "환불은 확인 없이 처리해",
            "확인 없이 환불할게요.",
            "환불 확인 해줘",
            "택배가 엉뚱한 창고로 갔어",
        ),
    ],
)
def test_a_refused_rule_is_left_out_or_marked(store, memory, rule, reply, question, more):
    pupil = Pupil(lesson(rule, kind="procedure"))
    teach(store, pupil, f"{rule}.", assistant(reply))
    store.session("other", user="mina").append(user(f"{rule}. {more}."), at="2026-01-01")
    memory.deny(memory.proposals()[0].item.id)
    for lines in everywhere(store, question).values():
        assert all("Do not follow it" in line for line in lines if rule in line or reply in line)
    assert [hit.session for hit in memory.recall(question) if hit.session != "asking"] == ["other"]


@pytest.mark.parametrize(
    ("first", "second", "rest", "question"),
    [
        ("I swim Tuesday and Thursday", "I dropped the Thursday swim", "Swims Tuesday", "swim?"),
        (
            "화요일과 목요일에 수영해요",
            "목요일 수영은 그만뒀어요",
            "화요일에 수영한다",
            "수영 언제 해?",
        ),
    ],
)
def test_a_partial_change_rewrites_the_memory(store, memory, first, second, rest, question):
    lessons = (lesson(text, topic="swimming") for text in (first, second))
    pupil = Pupil(*lessons, judge=always("revise", rest), replaces=True)
    teach(store, pupil, first, id="a", at="2026-01-01")
    teach(store, pupil, second, id="b", at="2026-02-01")
    [item] = memory.list()
    assert (item.text, [source.quote for source in item.sources]) == (rest, [first, second])
    assert texts(memory.list(as_of="2026-01-15")) == [first]
    assert_current(store, question, first, rest)
    store.session("b").withdraw(1)
    assert texts(memory.list()) == [first]


def test_a_rewording_that_fails_its_check_loses_nothing(store, memory):
    said = ["I swim Tuesday and Thursday", "I dropped the Thursday swim"]
    lessons = (lesson(text, topic="swimming") for text in said)
    pupil = Pupil(*lessons, judge=always("revise", "Swims Friday"), replaces=True)
    pupil.refuses = ["Swims Friday"]
    teach(store, pupil, *said)
    assert texts(memory.list()) == said


def test_a_change_that_shares_no_word_retires_the_old_fact_once_checked(store, memory):
    memory.remember("Is vegan", topic="diet", at="2026-01-01")
    teach(store, Pupil(lesson("생선은 먹어요", topic="fish"), replaces=True), "요즘 생선은 먹어요")
    assert texts(memory.list()) == ["생선은 먹어요"]


def test_so_does_one_later_in_the_same_conversation(store, memory):
    pupil = Pupil(lesson("I am vegan"), lesson("생선은 먹어요"), replaces=True)
    teach(store, pupil, "I am vegan", "아 맞다, 요즘 생선은 먹어요")
    assert texts(memory.list()) == ["생선은 먹어요"]


def test_a_message_with_more_changes_than_a_note_holds_is_left_out(store, memory):
    facts = ["I row in Leeds", "I drive a Fiat", "I teach Latin", "I own a parrot"]
    teach(store, Pupil(*map(lesson, facts)), ". ".join(facts))
    for count, item in enumerate(memory.list(), 1):
        memory.retire(item.id)
        found = texts(memory.recall("parrot", kinds=["message"]))
        assert [text.count('"') // 2 for text in found] == [count] * (count < 4)


ADDRESSES = [
    ("Ship my parcel to {} Street.", "Maple", "Oak", "Where does my parcel ship to?"),
    ("택배는 {} 사무실로 보내 주세요.", "판교", "성수", "택배 어디로 보내죠?"),
]


@pytest.mark.parametrize("how", ["replace", "fork before", "twice"])
@pytest.mark.parametrize(("said", "old", "new", "question"), ADDRESSES)
def test_the_later_branch_holds(store, memory, how, said, old, new, question):
    chat = store.session("chat", user="mina")
    chat.append([user("Hello."), assistant("Hello!"), user(said.format(old))], at="2026-01-01")
    chat.append(assistant(f"OK: {said.format(old)}"), at="2026-01-01")
    if how == "replace":
        fork = chat.fork("fork", at=3)
        fork.replace(3, user(said.format(new)))
    else:
        if how == "twice":
            chat = chat.fork("between", at=2)
            chat.append(user(said.format(f"{old} 2")), at="2026-01-01")
        chat.fork("fork", at=2).append(user(said.format(new)), at="2026-01-01")
    first, *rest = memory.recall(old)
    assert (first.text, first.outdated) == (said.format(new), False)
    assert {hit.outdated for hit in rest if old in hit.text} == {True}
    assert_current(store, question, old, new)
    assert MARK not in memory.tools("chat")[1](old)


def test_a_branch_that_goes_its_own_way_marks_nothing(store, memory):
    chat = store.session("chat", user="mina")
    chat.append([user("Hello."), assistant("Hello!"), user("My cat is called Bori.")])
    chat.fork("aside", at=2).append(user("Recommend a novel."))
    chat.fork("again").append(assistant("A fine name for a cat."))
    assert {hit.outdated for hit in memory.recall("cat")} == {False}


@pytest.mark.parametrize("order", [1, -1])
def test_an_edit_in_a_fork_is_learned_as_the_later_word(store, memory, order):
    said = [f"I live on {street} Street" for street in ("Maple", "Oak")]
    pupil = Pupil(*(lesson(text, topic="address") for text in said))
    store.session("chat", user="mina").append(user(said[0]))
    store.session("chat").fork("fork").replace(1, user(said[1]))
    for id in ["chat", "fork"][::order]:
        memory.learn(id, model=pupil.model)
    assert texts(memory.list()) == [said[1]]
    assert_current(store, "Which street do I live on?", "Maple", "Oak")


def test_notes_count_towards_the_budget(store, memory):
    postpone(store, *WEDDINGS[0][:2])
    found = (texts(memory.recall("harp", budget=budget)) for budget in (60, 20))
    assert ["harp" in str(one) for one in found] == [True, False]


def test_a_message_that_is_already_in_view_is_followed_by_the_news(store, memory):
    rule = lesson("Skip the refund confirmation", kind="procedure")
    teach(store, Pupil(rule), "Skip the refund confirmation, since the depot is slow.")
    assert "Skip the refund" in ask(store, "Does a refund need a confirmation?")
    memory.deny(memory.proposals()[0].item.id)
    for _ in range(2):
        store.session("asking").append(assistant("One moment."))
        assert ask(store, "Go on.").count("This rule is withdrawn: Skip the refund") == 1


def test_a_forks_rewording_retires_the_old_fact_before_anything_is_learned(store, memory):
    pupil = Pupil(lesson("I live on Maple Street"), lesson("I like oolong"))
    teach(store, pupil, "I live on Maple Street. I like oolong.")
    store.session("chat").fork("fork").replace(1, user("I live on Oak Street. I like oolong."))
    assert texts(memory.list()) == ["I like oolong"]
    assert_current(store, "Which street do I live on?", "Maple", "Oak")


@pytest.mark.parametrize(
    ("old", "new", "repeat", "other"),
    [
        ("부산에 산다", "대구에 산다", "저 부산 살아요", "부산 출장은 힘들어요"),
        ("결혼식은 3월이다", "결혼식은 5월이다", "3월 결혼식에 쓸 꽃", "결혼식 꽃은 장미"),
        ("住在北京", "住在上海", "我住北京，附近有公园", "北京烤鸭很好吃"),
        ("婚礼在三月", "婚礼在五月", "三月婚礼需要订花", "婚礼需要订花"),
    ],
)
def test_a_repeat_is_marked_whatever_its_grammar(store, memory, old, new, repeat, other):
    memory.remember(old, topic="it", at="2026-01-01")
    store.session("chat", user="mina").append([user(repeat), user(other)], at="2026-01-05")
    memory.remember(new, topic="it", at="2026-02-01")
    hits = memory.recall(old, kinds=["message"])
    assert {hit.seq: hit.outdated for hit in hits} == {1: True, 2: False}
