"""Endings, several changes to one memory, and the days that memories are given."""

from datetime import date

import pytest

from tests.memory.kit import Pupil, always, ask, lesson, teach, texts
from threadkeep._memory.extraction.dates import day_of

ENDED = "Quit the hospital; was a nurse on nights until then"


@pytest.fixture
def nurse(store):
    pupil = Pupil(lesson("I am a nurse", topic="job"), lesson("I work nights", topic="job"))
    teach(store, pupil, "I am a nurse. I work nights.", at="2026-01-05", id="a")


def quit_job(store, at="2026-05-06", **settings):
    told = lesson("I quit the hospital", "Quit the hospital", topic="job")
    pupil = Pupil(told, judge=always("supersede", ENDED), **settings)
    return teach(store, pupil, "I quit the hospital", at=at, id="b")


def test_an_ending_names_what_ended(store, memory, nurse):
    quit_job(store)
    (left,) = memory.list()
    assert left.text == ENDED and {one.session for one in left.sources} == {"a", "b"}
    assert f"[2026-05-06 memory, from the user] {ENDED}" in ask(store, "Write my bio")


def test_an_ending_whose_wording_fails_still_ends(store, memory, nurse):
    quit_job(store, refuses=[ENDED])
    assert texts(memory.list()) == ["Quit the hospital"]


def test_an_earlier_ending_does_not_end_what_came_later(store, memory, nurse):
    quit_job(store, at="2025-05-06")
    assert sorted(texts(memory.list())) == ["I am a nurse", "I work nights"]


def test_forgetting_what_ended_takes_it_from_the_ending(store, memory, nurse):
    old = next(one for one in memory.list() if "nurse" in one.text)
    quit_job(store)
    memory.forget(old)
    assert "nurse" not in ask(store, "Which hospital did I quit?")


def test_several_changes_to_one_memory_build_on_one_another(store, memory):
    teach(
        store,
        Pupil(lesson("금요일에 형과 기차로 경주 감", topic="trip")),
        "금요일에 형과 기차로 경주 감",
        id="a",
    )
    swaps = {
        "토요일로 바뀜": ("금요일", "토요일"),
        "누나도 감": ("형과", "형, 누나와"),
        "버스로 바꿈": ("기차", "버스"),
    }

    def judge(lines):
        (trip,) = (
            one
            for one in lines
            if "경주" in one["text"] and "compare_with" not in one and one["number"] == 1
        )
        return [
            {"new": one["number"], "action": "revise", "old": [trip["number"]]}
            | {"text": trip["text"].replace(*swaps[one["text"]])}
            for one in lines
            if "compare_with" in one
        ]

    pupil = Pupil(*(lesson(said, topic="trip") for said in swaps), judge=judge, replaces=True)
    teach(store, pupil, ". ".join(swaps), id="b")
    now = "토요일에 형, 누나와 버스로 경주 감"
    assert texts(memory.list()) == [now]
    (first,) = memory.recall("경주 기차", kinds=["message"], sessions=["a"])
    assert first.text.endswith(f'"금요일에 형과 기차로 경주 감" no longer holds. Now: "{now}".]')


def test_one_message_can_add_several_details(store, memory):
    teach(store, Pupil(lesson("I have a cat", topic="cat")), "I have a cat", id="a")

    def judge(lines):
        new = [one for one in lines if "compare_with" in one]
        merged = {"action": "merge", "old": [1]}
        return [
            merged | {"new": n["number"], "text": f"{lines[0]['text']}, {n['text']}"} for n in new
        ]

    details = (lesson(said, topic="cat") for said in ("she is grey", "she is nine"))
    teach(store, Pupil(*details, judge=judge, replaces=True), "she is grey and she is nine")
    assert texts(memory.list()) == ["I have a cat, she is grey, she is nine"]


@pytest.mark.parametrize(
    ("statement", "quote", "day"),
    [
        ("보고서는 다음 달 3일까지 냄", None, "2026-01-03"),
        ("지난달 28일에 이사함", None, "2025-11-28"),
        ("이번 달 25일에 시험 봄", None, "2025-12-25"),
        ("다다음 달 30일에 출국함", None, None),
        ("다음 달 3일 동안 출장 감", None, None),
        ("다다음 주 화요일에 면접 봄", None, "2025-12-23"),
        ("지지난 주 금요일에 퇴사함", None, "2025-11-28"),
        ("그 다음 주 화요일에 면접 봄", None, None),
        ("엊그제 넘어짐", None, None),
        ("엊그저께 넘어짐", None, None),
        ("그끄저께 넘어짐", None, "2025-12-07"),
        (
            "형이 그저께 개를 데려옴, 이름은 초코",
            "형이 그저께 개 데려왔어! 이름은 초코, 귀여워",
            "2025-12-08",
        ),
        (
            "Bought a bike, a red Trek, last Friday",
            "I bought a bike last Friday, a red Trek",
            "2025-12-05",
        ),
        ("Rent is due on the 2nd of next month", None, "2026-01-02"),
        ("Has an interview on Tuesday next week", None, "2025-12-16"),
        ("Flies next week on Sunday", None, None),
        ("Is paid on the last Friday of the month", None, None),
        *(
            (statement, None, None)
            for statement in (
                "Has surgery a week from tomorrow",
                "Left two days before last Friday",
                "Fell about two weeks ago",
                "Fell twenty-one days ago",
                "Fell 1.5 weeks ago",
                "Is off next Monday to Wednesday",
                "Goes tomorrow or Friday",
                "2~3일 전에 열이 났음",
                "다음 주 월요일 전날 출발함",
                "다음 달 15일 이후에 이사함",
                "다음 달 3일부터 7일까지 휴가임",
            )
        ),
        ("Has a party tomorrow", None, "2025-12-11"),
        ("Flies tomorrow to Rome", None, "2025-12-11"),
        ("Left in April", "I left in April and start next Monday", None),
    ],
)
def test_a_date_is_right_or_absent(statement, quote, day):
    wednesday = date(2025, 12, 10)
    assert day_of(statement, quote or statement, wednesday) == (day and date.fromisoformat(day))
