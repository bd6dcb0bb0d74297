import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

import threadkeep as tk
from tests.search.searching import apart, assistant, find, texts, user
from threadkeep._search.query import Reach
from threadkeep._search.text.passages import cut

SAID = [
    "회의는 Slack에서 한다",
    "저는 매운 음식을 못 먹어요",
    "We adopted two puppies and bought a café table",
    "Order ORD-48213 failed in get_user_details",
    "Order ORD-48214 reached fetchInvoiceTotal",
    "我下个月要去北京出差",
    "東京でラーメンを食べました",
    "ฉันชอบกินข้าวผัด",
    "मुझे किताबें पसंद हैं",
    "Я работаю программистом",
    "I write C++ daily",
    "To be or not to be",
    "Vitamin C helps",
]


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_korean_is_found_with_any_particle_in_either_form(any_store, form):
    stored = unicodedata.normalize(form, SAID[0])
    apart(any_store, stored, SAID[1])
    for query in ("회의", "회의를", "Slack", "slack으로"):
        for asked in ("NFC", "NFD"):
            assert texts(any_store, unicodedata.normalize(asked, query)) == [stored]


@pytest.mark.parametrize(
    ("query", "wanted"),
    [
        ("음식은 뭘 못 먹지?", 1),
        ("adopting a puppy", 2),
        ("what did we buy", 2),
        ("CAFE", 2),
        ("ord-48213", 3),
        ("ＯＲＤ－４８２１３", 3),
        ("48214", 4),
        ("get_user_details", 3),
        ("invoice total", 4),
        ("北京", 5),
        ("ラーメン", 6),
        ("ข้าวผัด", 7),
        ("किताबें", 8),
        ("программист", 9),
        ("c++", 10),
        ("to be or not", 11),
    ],
)
def test_the_best_hit(store, query, wanted):
    apart(store, *SAID)
    assert texts(store, query)[0] == SAID[wanted]


@given(
    st.text(st.characters(), max_size=60) | st.sampled_from(['" OR *', "31 Feb 2023", "13월 0일"])
)
def test_no_text_is_syntax(text):
    with tk.open(":memory:") as store:
        store.session("a", user="mina").append(user(f"{text} . marker", name="x"))
        assert len(find(store, text, relevant_only=True)) <= 1
        assert len(find(store, f"marker . {text}")) == 1


@given(
    st.lists(st.sampled_from(["word ", "x" * 700, ". ", "\n\n", "한글"]), max_size=400).map("".join)
)
def test_cutting_loses_nothing(text):
    pieces = cut(text)
    assert "".join("".join(pieces).split()) == "".join(text.split())
    assert all(0 < len(piece) <= 900 for piece in pieces)


def test_a_long_message_is_one_hit_with_the_passage_that_matched(store, session):
    filler = "Nothing of note happened on the way. " * 200
    session.append(user(f"{filler}The locker is behind the aquarium. {filler}"))
    [hit] = find(store, "aquarium way")
    assert "aquarium" in hit.text and len(hit.text) <= 900


def test_tools_are_searched_and_never_count_as_the_user(store, session):
    call = {"type": "tool_use", "id": "a", "name": "weather", "input": {"city": "Tromsø"}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": json.dumps({"sky": "눈보라"})}
    session.append([assistant([call]), user([result, {"type": "text", "text": "Brr"}])])
    tools = {"limit": 1, "reach": Reach.TOOLS}
    assert [(hit.seq, hit.role) for hit in find(store, "눈보라", **tools)] == [(2, "tool")]
    assert [(hit.seq, hit.role) for hit in find(store, "tromsø", **tools)] == [(1, "tool")]
    assert [(hit.seq, hit.role) for hit in find(store, "brr")] == [(2, "user")]


def test_system_text_and_our_own_are_not_indexed(store, session):
    session.append({"role": "system", "content": "You are a walrus."})
    session.append(user("<threadkeep:recall>Keeps a pelican.</threadkeep:recall>Good morning"))
    assert not find(store, "walrus pelican threadkeep")
    assert texts(store, "morning") == ["Good morning"]
