"""What the default policy recalls from chats with long replies and turns on several subjects."""

import pytest

import threadkeep as tk
from tests.memory.kit import ask, assistant, user

REPLIES = (
    "Good morning, and thanks for the question! That makes sense, and I am happy to help today. "
    "Start small, try it again if it does not work, and write down how it goes. Never mind the "
    "mistakes, keep it fun, and explain it to a friend. Have a wonderful day, and good night!",
    "좋은 아침이에요! 좋은 질문 감사합니다. 오늘도 기꺼이 도와드릴게요. 작게 시작해서 잘 안 되면 "
    "다시 해 보세요. 이해가 안 되어도 괜찮아요. 계속 하다 보면 도움이 많이 됩니다. " * 3,
)
TURNS = (
    ("Plan a running routine. I hurt my left knee skiing, and can train three mornings.", 0),
    ("Draft a note about the heater. My rent is $1,850 and the lease ends in March.", 0),
    ("Any dinner ideas? I'm allergic to shellfish, and the kitchen has no oven.", 0),
    ("Good morning! Thanks, that helps. I work at Hanbit.", 0),
    ("보일러 고장 문자를 써 주세요. 월세는 85만 원이고 계약은 3월에 끝나요.", 1),
    ("악기를 배우려고 중고 야마하 건반을 샀어요. 어떻게 연습하면 좋을까요?", 1),
)


@pytest.fixture(scope="module")
def recalled():
    with tk.open(":memory:") as store:
        for number, (turn, language) in enumerate(TURNS):
            said = [user(turn), assistant(REPLIES[language])]
            store.session(str(number), user="mina").append(said)

        def recalled(turn):
            request = ask(store, turn, policy=tk.Policy())
            store.delete("asking")
            return request.partition("<threadkeep:memory>")[2]

        yield recalled


@pytest.mark.parametrize(
    "turn",
    [
        "Good morning!",
        "Thanks, that helps a lot.",
        "Great, that works. Go on.",
        "How are you today?",
        "Explain to a friend how volcanoes work, and keep it fun.",
        "좋은 아침이에요!",
        "고마워요, 도움이 많이 됐어요 ㅋㅋ",
        "다시 해줘",
    ],
)
def test_small_talk_and_everyday_words_recall_nothing(recalled, turn):
    assert not recalled(turn)


@pytest.mark.parametrize(
    ("turn", "answer"),
    [
        ("Hi! Where do I work?", "Hanbit"),
        ("Pick a restaurant near the harbour for a birthday, given my allergies.", "shellfish"),
        (
            "The product launch slipped twice, so I need a retrospective template with wins, "
            "misses and action items. When does the lease end? Also pick a history podcast.",
            "March",
        ),
        ("제가 산 건반 브랜드가 뭐였죠?", "야마하"),
        (
            "출시가 두 번 밀려서 회고 문서 양식이 필요해요. 다른 얘기인데 월세가 얼마였죠? "
            "주말에 들을 역사 팟캐스트도 골라 주세요.",
            "85만",
        ),
    ],
)
def test_one_subject_of_a_turn_is_enough(recalled, turn, answer):
    assert answer in recalled(turn)


def test_a_question_is_not_crowded_out_by_the_rest_of_its_turn(store):
    store.session("earlier", user="mina").append(user("I am allergic to macadamia nuts."))
    filler = [f"The shipment {n} holds crates of tea and rice. " * 8 for n in range(40)]
    store.session("cargo", user="mina").append([*map(user, filler)])
    turn = f"Which nuts am I allergic to? {filler[0]}"
    assert "macadamia" in ask(store, turn, policy=tk.Policy(budget=8_000))


@pytest.mark.parametrize(
    ("said", "turn"),
    [
        ("I have a severe peanut allergy.", "Which allergy should the meal avoid?"),
        ("차는 2016년식 쏘렌토예요.", "쏘렌토 엔진오일 교체 주기는?"),
    ],
)
def test_one_rare_word_in_common_is_enough_among_many_messages(store, said, turn):
    store.session("earlier", user="mina").append(user(said))
    turns = [one for n in range(200) for one in (user(f"Crate {n} has left."), assistant("Noted."))]
    store.session("cargo", user="mina").append(turns)
    assert said in ask(store, turn, id="cargo", policy=tk.Policy(budget=20_000))
