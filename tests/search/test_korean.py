import pytest

from tests.search.searching import apart, texts
from threadkeep._search.text import korean


@pytest.mark.parametrize(
    "forms",
    [
        "배우다 배워요 배웠어 배운 배울까 배웁니다 배운다고",
        "기다리다 기다려요 기다렸는데 기다린 기다리세요",
        "사다 샀어 산 사요 삽니다 사려고",
        "살다 살아요 사는 살았더라 산다고",
        "쓰다 썼어 쓰는 써요 쓴",
        "보다 봤어 본 보는 봅니다",
        "만들다 만들었어 만든 만드는 만듭니다",
        "예쁘다 예뻐요 예쁜 예뻤던",
        "듣다 들었어 듣는 들어요",
        "어렵다 어려워 어려운 어려웠지",
        "돕다 도와요 돕는",
        "부르다 불러요 부르는 불렀어",
    ],
)
def test_the_forms_of_a_verb_share_a_stem(forms):
    assert set.intersection(*(set(korean.verbs(form)) for form in forms.split()))


@pytest.mark.parametrize(
    ("noun", "forms"),
    [
        ("운동", "운동을 운동해요 운동했지 운동하는"),
        ("의사", "의사가 의사예요 의사였어요 의사인데"),
    ],
)
def test_a_noun_is_found_in_the_verbs_made_from_it(noun, forms):
    assert all(noun in korean.nouns(form) for form in forms.split())


SAID = [
    "작년부터 첼로를 배우고 있어요.",
    "커피는 하루에 두 잔 마셔요.",
    "자기 전에 재즈를 들어요.",
    "무릎이 아파서 병원에 갔어요.",
    "저는 매운 음식을 못 먹어요.",
    "물리학 시험이 있어요.",
    "편의점 도시락으로 때웠어요.",
    "프로젝트 마감이 다음 주예요.",
    "아이가 초등학교에 다녀요.",
    "바람이 불어서 캠핑을 취소했어요.",
]


@pytest.mark.parametrize(
    ("turn", "wanted"),
    [
        ("내가 뭘 배운다고 했지?", 0),
        ("내가 매일 마시는 게 뭐였지?", 1),
        ("제가 즐겨 듣는 게 뭐였죠?", 2),
        ("내가 어디가 아프다고 했지?", 3),
        ("캠핑장 추천해 줘", 9),
        # These share only a syllable, the start of a word or a verb with what was said.
        ("물이 끓는 온도는 몇 도인가요?", None),
        ("편지 봉투에 주소 쓰는 법 알려줘", None),
        ("프로그램 설치 오류가 나요", None),
        ("아이폰 배터리 교체 비용은?", None),
        ("판다는 무엇을 먹나요?", None),
    ],
)
def test_a_turn_recalls_by_words_and_not_by_syllables(store, turn, wanted):
    apart(store, *SAID)
    assert texts(store, turn, relevant_only=True)[:1] == ([] if wanted is None else [SAID[wanted]])
