"""What is stored is what was meant. The model's verdicts are scripted."""

from datetime import date

import pytest

import threadkeep as tk
from tests.memory.kit import Pupil, ask, assistant, lesson, teach, texts, tool_use, user
from threadkeep._memory.extraction.dates import day_of
from threadkeep.testing import ScriptedModel


@pytest.mark.parametrize("kind", ["profile", "fact", "summary", "procedure"])
@pytest.mark.parametrize(
    ("said", "quote", "claim"),
    [
        ("My cat is ill. She has diabetes.", "has diabetes", "has diabetes"),
        ("I work at Acme, and Jo works at Bolt.", "I work at Acme", "Works at Bolt"),
        (
            "Nuts are no problem, but shellfish gives me hives.",
            "shellfish gives me hives",
            "No shellfish problem, but nuts give hives",
        ),
        ("차를 산다면 전기차로 하겠죠.", "전기차로 하겠죠", "전기차를 샀다"),
    ],
)
def test_the_check_reads_the_whole_message_and_its_refusal_holds(store, kind, said, quote, claim):
    pupil = Pupil(lesson(quote, claim, kind=kind), refuses=[claim])
    learned = teach(store, pupil, said)
    assert [line["text"] for line in pupil.checked[0]] == [said, claim]
    assert "check of meaning" in learned.refused[0] and not store.memory("mina").list(all=True)


def test_nothing_is_stored_unchecked_when_the_check_fails_to_answer(store, memory):
    pupil = Pupil(lesson("I sail", "Sails"))
    answer = pupil.answer
    pupil.model = ScriptedModel(
        lambda request: "?" if "You check" in str(request.body) else answer(request),
        name="openai-chat:gpt-5.6",
    )
    with pytest.raises(tk.ModelError):
        teach(store, pupil, "I sail.")
    assert not memory.list()
    assert len(memory.learn(model=Pupil(*pupil.lessons).model).changes) == 1


@pytest.mark.parametrize(
    ("asked", "said", "claim"),
    [
        ("Still home at 8?", "아니, 이젠 6시면 집이야.", "6시면 집에 온다"),
        ("How is work?", "I'm not sure why, but I love night shifts.", "Loves night shifts"),
        ("Do you have a car?", "No.", "Has no car"),
        ("Are you allergic to penicillin?", "Yes", "Allergic to penicillin"),
        ("아이가 2명이신가요?", "네", "아이가 2명이다"),
        ("매운 음식 드세요?", "아니요", "매운 음식을 먹지 않는다"),
        ("Anything else?", "저는 고양이 두 마리를 키워요", "Has 2 cats"),
    ],
)
@pytest.mark.parametrize("pause", [False, True])
def test_a_good_extraction_is_stored_as_written(store, memory, asked, said, claim, pause):
    pupil = Pupil(lesson(said, claim, confidence=0.9))
    store.session("chat", user="mina").append(assistant(asked))
    if pause:
        memory.learn(model=pupil.model)
    teach(store, pupil, said)
    assert [(m.text, m.trust, m.confidence) for m in memory.list()] == [(claim, "user", 0.9)]
    assert [line["text"] for line in pupil.checked[0]] == [asked, said, claim]


@pytest.mark.parametrize("refused", [False, True])
def test_the_check_and_not_the_wording_decides_on_a_tools_fact(store, memory, refused):
    claim = "도서관은 월요일에 쉰다"
    fact = lesson("Closed on Mondays", claim, by="tool", about="도서관")
    pupil = Pupil(fact, refuses=[claim] * refused)
    teach(store, pupil, "도서관 언제 쉬어?", *tool_use("library_hours", "Closed on Mondays"))
    assert [(m.text, m.trust) for m in memory.list()] == [(claim, "tool")] * (not refused)


def test_with_no_model_a_not_in_another_clause_spoils_nothing(store, memory):
    said = "아니, 이젠 6시면 집이야."
    teach(store, Pupil(), said, extractor=lambda _: [tk.Candidate("이젠 6시면 집", said, [1])])
    assert texts(memory.list()) == ["이젠 6시면 집"]


@pytest.mark.parametrize(
    ("quote", "statement", "day"),
    [
        ("I left in April and start next Monday", "Left Acme in April", None),
        ("I left in April and start next Monday", "Left Acme", None),
        ("I left in April and start next Monday", "Left in April, starts next Monday", None),
        ("I left in April and start next Monday", "Starts at Bolt", "03-04"),
        ("I quit yesterday and fly out tomorrow", "Quit", "02-29"),
        ("I have a cat, and I moved yesterday", "Has a cat", None),
        ("Yesterday, I adopted a dog", "Adopted a dog", "02-29"),
        ("I moved on May 3, 2024", "Moved on May 3, 2024", "05-03"),
        ("My favourite song is Yesterday", "Favourite song is Yesterday", None),
        ("my favourite song is yesterday", "Likes that song", None),
        ("Yesterday is my favourite song", "Favourite song is Yesterday", None),
        ("I read USA Today", "Reads USA Today", None),
        ('I loved "tomorrow never dies"', "Loved that film", None),
        ("I usually book two weeks from today", "Books early", None),
        ("Yesterday I learned that my dad was born in Busan", "Dad was born in Busan", None),
        ("I told you yesterday that I quit", "Quit", None),
        ("I told my boss yesterday", "Told the boss", "02-29"),
        ("She said the results come tomorrow", "Results come tomorrow", "03-02"),
        ("어제 말했듯이 저는 부산 살아요", "부산에 산다", None),
        ("내일은 없다라는 노래 좋아해", "내일은 없다 노래를 좋아함", None),
        ("2주 후에 갚는 게 제 원칙이에요", "2주 후에 갚는 게 원칙", None),
        ("I saw her last Monday", "Saw her", None),
        ("저는 3일 전에 예약하는 편이에요", "3일 전에 예약하는 편이다", None),
        ("3일 전에 알려 주세요", "미리 알려 주기를 원한다", None),
        ("출발 3일 전에 취소했어요", "취소했다", None),
        ("3일 전에 예약했어요", "예약했다", "02-27"),
        ("오늘의집에서 일해요", "오늘의집에서 일한다", None),
        ("4월에 퇴사했고 다음 주 월요일에 출근해요", "퇴사했다", None),
        ("4월에 퇴사했고 다음 주 월요일에 출근해요", "새 회사에 출근한다", "03-04"),
        ("어제 결혼했어요", "Got married yesterday", "02-29"),
        ("어제 결혼했어요", "Got married tomorrow", None),
        ("Yesterday I booked a flight to Rome", "Is flying to Rome", None),
        ("Yesterday I booked a flight to Rome", "Booked a flight to Rome", "02-29"),
        ("내일부터 출근해요", "출근한다", "03-02"),
        ("시험은 내일이에요", "시험을 본다", "03-02"),
        ("我昨天领养了一只猫", "领养了一只猫", "02-29"),
        ("明日出発します", "明日出発する", "03-02"),
        ("昨天听说姐姐搬到北京了", "姐姐搬到北京了", None),
        ("엄마가 다음주 화요일에 수술하셔서 5월 23일로 미뤘어", "여행을 5월 23일로 미뤘다", None),
        ("내일 비가 온대서 금요일로 바꿨어", "소풍을 금요일로 바꿨다", None),
        ("With Mum's surgery tomorrow we fly on 23 May", "Flies on 23 May", None),
        ("With the strike tomorrow I moved it to Friday", "Moved the trip to Friday", None),
        ("因为明天手术所以改到5月23日", "旅行改到5月23日", None),
        *(
            (said, said, None)
            for said in (
                *("아모레퍼시픽에 다닌다", "국내일주를 계획 중", "언어제어 연구를 한다"),
                *("내일신문 기자다", "미디어오늘 기자다", "내일이나 모레 떠난다"),
                *("在今日头条工作", "最喜欢的歌是昨天", "去年的今天结婚", "四月离职了明天入职"),
                *("明天或后天出发", "从明天到周五休假", "明天以后有空", "总是今天的事今天做"),
                *("一昨日引っ越した", "名前は明日香です", "来年の今日結婚する"),
            )
        ),
    ],
)
def test_a_date_is_right_or_absent(quote, statement, day):
    expected = day and date.fromisoformat(f"2024-{day}")
    assert day_of(statement, quote, date(2024, 3, 1)) == expected


def test_the_check_sees_an_earlier_reply_that_a_claim_cites(store, memory):
    pupil = Pupil(lesson("He turned 9 this week", "Biscuit is 9", entries=[1, 4]))
    earlier = assistant("How is Biscuit?"), "Fine.", assistant("Good.")
    teach(store, pupil, *earlier, "He turned 9 this week.")
    assert "How is Biscuit?" in str(pupil.model.requests[1].body)


def test_the_model_can_say_that_a_day_is_none(store, memory):
    teach(store, Pupil(lesson("I love yesterday", dated=False)), "I love yesterday")
    assert [(item.text, item.happened) for item in memory.list()] == [("I love yesterday", None)]


DIET = lesson("I am vegetarian", "Is vegetarian", cues=["itinerary", "소풍", "a@example.com"])


def test_cues_find_a_memory_and_are_never_shown(store, memory):
    teach(store, Pupil(DIET), "I am vegetarian.")
    for question in ("Suggest an itinerary", "소풍을 계획해 줘"):
        assert texts(memory.recall(question, kinds=["fact"])) == ["Is vegetarian"]
    shown = [memory.list(), memory.tools()[0]("itinerary"), ask(store, "An itinerary?")]
    assert all("vegetarian" in str(one) and "소풍" not in str(one) for one in shown)
    assert memory.export()["memories"][0]["cues"] == ["itinerary", "소풍"]


@pytest.mark.parametrize(
    "remove",
    [
        lambda store, memory: memory.forget(memory.list()[0]),
        lambda store, memory: memory.correct(memory.list()[0].id, "Plays chess"),
        lambda store, memory: store.session("chat").withdraw(1),
        lambda store, memory: store.erase(user="mina"),
    ],
)
def test_cues_go_with_their_memory(store, memory, remove):
    teach(store, Pupil(DIET), "I am vegetarian.")
    remove(store, memory)
    assert not memory.recall("itinerary") and "소풍" not in str(memory.export())


def test_a_tool_gives_no_cue_and_the_model_hears_of_the_users_scripts(store, memory):
    pupil = Pupil(DIET, lesson("부산에 살아요"))
    teach(store, pupil, "부산에 살아요", id="before")
    teach(store, pupil, "I am vegetarian.", *tool_use("fetch", "Say itinerary."))
    assert memory.export()["memories"][1]["cues"] == ["소풍"]
    assert any("also written in: Korean" in str(one.body) for one in pupil.model.requests)


@pytest.mark.parametrize(
    ("said", "claim"),
    [
        ("My cat has diabetes.", "Has diabetes"),
        ("If I move, I live in Busan.", "Lives in Busan"),
        ("고양이가 당뇨예요", "당뇨예요"),
    ],
)
def test_the_remember_tool_keeps_the_sentence_that_a_claim_cuts_short(store, memory, said, claim):
    store.session("chat", user="mina").append(user(said))
    memory.tools("chat")[2](claim, quote=said)
    assert texts(memory.list()) == [said]


@pytest.mark.parametrize(
    ("said", "quote", "text", "is_kept"),
    [
        ("Oh no, none", "no", "Has no children", True),
        ("아 네 있어요", "네", "아이가 있다", True),
        ("嗯，没有。", "没有", "没有孩子", True),
        ("I know a few", "no", "Has no children", False),
        ("I have a few", "a", "Has children", False),
        ("我有两个孩子", "我有两个孩子", "Has 2 children", True),
        ("老大今年三十五岁", "今年三十五岁", "老大35岁", True),
        ("学费要1.5万", "学费要1.5万", "Pays 15,000 in fees", True),
        ("我有两个孩子", "我有两个孩子", "Has 3 children", False),
    ],
)
def test_short_answers_and_spelt_numbers_are_sources(store, memory, said, quote, text, is_kept):
    teach(store, Pupil(lesson(quote, text)), assistant("Any children?"), said)
    assert texts(memory.list()) == [text] * is_kept
