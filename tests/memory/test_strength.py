"""A turn recalls by how strong a match is, in any script, and whatever room there is."""

import re
import unicodedata

import pytest

import threadkeep as tk
from tests.memory.kit import Pupil, assistant, lesson, teach, user
from threadkeep._search.text import terms

ASIDE = ["My pension is still with Northgate.", "국민연금은 아직 그대로예요.", "The printer jams."]


def recalled(store, turn):
    session = store.session("asking", user="mina")
    session.append(user(turn))
    [message] = session.context("anthropic").request["messages"]
    store.delete("asking")
    parts = [] if isinstance(message["content"], str) else message["content"][1:]
    return re.findall(
        r"^- \[.*?\] (.*?)(?:</threadkeep.*)?$", "".join(p["text"] for p in parts), re.M
    )


def apart(store, *texts):
    for text in texts:
        store.session(f"s{len(store.sessions(limit=100))}", user="mina").append(user(text))


@pytest.mark.parametrize(
    ("said", "turn", "assent"),
    [
        ("I became vegetarian in spring.", "Am I still vegetarian?", "Yes."),
        ("봄부터 채식을 시작했어요.", "나 아직 채식 하고 있었나?", "응 맞아"),
    ],
)
def test_neither_a_neighbour_nor_an_everyday_word_comes_along(store, said, turn, assent):
    chat = [user(said), assistant("Good."), user(assent)]
    chat += [one for text in ASIDE for one in (assistant("I see."), user(text))]
    store.session("earlier", user="mina").append(chat)
    assert recalled(store, turn) == [said]


@pytest.mark.parametrize(
    ("question", "answer", "turn"),
    [
        ("Are you allergic to penicillin?", "No.", "Can I take penicillin?"),
        ("페니실린 알레르기가 있으세요?", "아니요", "페니실린 먹어도 돼?"),
    ],
)
def test_a_bare_answer_comes_straight_after_its_question(store, question, answer, turn):
    store.session("earlier", user="mina").append([user("Hi"), assistant(question), user(answer)])
    assert recalled(store, turn) == [question, answer]


def test_evidence_in_several_turns_comes_together(store):
    chat = [user("I want to leave Brightwell."), assistant("What bothers you most?")]
    store.session("earlier", user="mina").append([*chat, user("The night shifts.")])
    apart(store, *ASIDE)
    assert "The night shifts." in recalled(store, "Why did I want to leave Brightwell?")


@pytest.mark.parametrize(
    ("first", "later", "turn"),
    [
        (
            "I'm taking the night ferry to Skye on 2 May.",
            "Work is busy, the roof leaks, and so Skye has slipped to June.",
            "Pack me a bag for the night ferry to Skye.",
        ),
        (
            "5월에 기차 타고 경주 가요.",
            "회사 일이 몰리고 감기까지 걸려서 경주는 가을로 미뤘어요.",
            "기차 타고 경주 갈 짐 목록 만들어 줘.",
        ),
    ],
)
def test_what_was_said_later_on_the_subject_comes_too(store, first, later, turn):
    apart(store, first, *ASIDE, later)
    assert recalled(store, turn) == [first, later]


@pytest.mark.parametrize("turn", ["치과 언제 가야 하더라?", "치과 예약 어떻게 하더라?"])
def test_a_korean_light_verb_is_no_subject(store, turn):
    apart(store, *ASIDE, "대학원 가면 강의도 하겠지.", "요가를 하고 있어.", "치과는 금요일이야.")
    assert recalled(store, turn) == ["치과는 금요일이야."]


def test_a_question_that_no_message_settles_brings_no_other_subject(store):
    chat = [user("The printer jams."), user("I cancelled one subscription."), assistant("Good.")]
    chat += [user("The second is Spotify."), assistant("Fine."), user("My knee hurts.")]
    store.session("earlier", user="mina").append(chat)
    assert recalled(store, "Which monthly streaming subscription have I kept?") == [
        "I cancelled one subscription.",
        "The second is Spotify.",
    ]


@pytest.mark.parametrize(
    ("turn", "answers"),
    [
        ("What pets do I have?", ["Our cat is called Miso.", "강아지를 입양했어요."]),
        ("내가 배우는 악기가 뭐였지?", ["I took up the cello."]),
        ("Suggest a restaurant for dinner.", ["I am vegan."]),
    ],
)
def test_a_category_finds_its_members(store, turn, answers):
    apart(store, *ASIDE, *answers)
    assert sorted(recalled(store, turn)) == sorted(answers)


UNSPACED = {
    "我家的猫叫小白": ["我的猫叫什么名字？", "我的猫几岁了", "小白最近不吃东西怎么办"],
    "我对花生过敏，不能吃坚果": ["我对什么过敏？", "这道菜里有花生，我能吃吗？"],
    "下个月要去北京出差三天": ["我什么时候去北京？", "帮我安排北京出差的行程"],
    "うちの犬の名前はポチです": ["私の犬の名前は何ですか？", "ポチの散歩コースを考えてください"],
    "毎週火曜日にピアノを習っています": ["ピアノのレッスンは何曜日だっけ？"],
    "แมวของฉันชื่อมะลิ": ["แมวของฉันชื่ออะไร"],
    "ฉันแพ้กุ้งและอาหารทะเล": ["ฉันกินกุ้งได้ไหม"],
}


def test_scripts_without_spaces_are_recalled_as_english_is(store):
    apart(store, *UNSPACED, *ASIDE)
    for said, turns in UNSPACED.items():
        assert {turn: recalled(store, turn) for turn in turns} == {turn: [said] for turn in turns}
    others = ["你好，谢谢！", "法国的首都是哪里？", "请写一个排序函数", "ありがとうございます"]
    others += ["富士山の高さを教えてください", "สวัสดีครับ", "เมืองหลวงของฝรั่งเศสคืออะไร"]
    assert [turn for turn in others if recalled(store, turn)] == []


def test_an_everyday_chinese_word_is_no_subject(store):
    apart(store, "我吃素已经三年了", "我是护士，经常上夜班", "养老金还在以前的公司", *ASIDE)
    others = [
        "地球已经存在多久了？",
        "人为什么经常做梦？",
        "苹果公司是哪年成立的？",
        "给我三个成语",
    ]
    assert [turn for turn in others if recalled(store, turn)] == []
    assert recalled(store, "我在哪家公司有养老金？") == ["养老金还在以前的公司"]


def test_with_an_embedder_what_is_as_near_as_everything_else_is_no_match():
    def embed(texts):  # as a model does that lacks the script: all of it looks alike
        return [[0.2, 1] if text.isascii() or "밀물" in text else [1, 0.2] for text in texts]

    with tk.open(":memory:", embedder=embed, background=False) as store:
        store.session("a", user="mina").append([user(f"상자 {n}호 도착") for n in range(40)])
        store.drain()
        assert recalled(store, "광합성 과정을 알려 주세요") == []


def test_an_embedder_that_lacks_korean_leaves_a_korean_turn_to_its_words():
    def embed(texts):  # all Korean is near, and some of it nearer by chance
        return [[0, 0, 1] if t.isascii() else [1, 0.8 * ("과" in t[:6]), 0] for t in texts]

    with tk.open(":memory:", embedder=embed, background=False) as store:
        apart(store, "사과를 샀어요.", "첼로를 배워요.", *ASIDE)
        store.drain()
        assert recalled(store, "광합성 과정을 알려 주세요") == []
        assert recalled(store, "첼로 연습곡 추천해 줘") == ["첼로를 배워요."]


def test_an_embedder_that_reads_korean_is_trusted_though_it_groups_by_language():
    def embed(texts):
        tide, music = ("밀물|tides", "첼로|활 쓰는")
        about = lambda words, text: float(bool(re.search(words, text)))  # noqa: E731
        return [[t.isascii(), not t.isascii(), 3, about(tide, t), about(music, t)] for t in texts]

    with tk.open(":memory:", embedder=embed, background=False) as store:
        apart(store, "첼로를 배워요.", *ASIDE)
        store.drain()
        assert recalled(store, "활 쓰는 요령") == ["첼로를 배워요."]


@pytest.mark.parametrize("marks", ["\u0316\u0301", "\u0f73\u0f74", "\uff9e\u0301"])
def test_no_long_run_of_combining_marks_is_sorted(monkeypatch, marks):
    """Normalising sorts them, in a time that grows by the square."""
    lengths, normalize = [], unicodedata.normalize

    def counted(form, text):
        lengths.append(sum(map(text.count, marks)))
        return normalize(form, text)

    with tk.open(":memory:") as store:
        apart(store, "My aunt keeps alpacas.")
        monkeypatch.setattr(unicodedata, "normalize", counted)
        turn = f"alpacas? a{marks * 2_000}"
        assert store.memory("mina").recall(turn) and recalled(store, turn)
        assert teach(store, Pupil(lesson("I keep bees")), f"I keep bees. {turn}").changes
        assert store.search("bees")
    assert max(lengths) < 1_000
    assert terms.normal("cafe\u0301") == "café"
