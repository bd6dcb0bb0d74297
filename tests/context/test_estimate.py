import base64
import random
import unicodedata
import uuid

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.samples import SAMPLES
from tests.tokenizer import GPT2, MULTILINGUAL_BERT, SMOLLM2, XLM_ROBERTA, real_counter
from threadkeep._context.tokens.estimate import _ENGLISH, text_tokens

_random = random.Random(0)
TEXTS = SAMPLES | {
    "decomposed korean": [unicodedata.normalize("NFD", text) for text in SAMPLES["korean"]],
    "other scripts": [
        "Подскажите, пожалуйста, можно ли перенести доставку на следующую пятницу?",
        "هل يمكنني تغيير موعد التوصيل إلى يوم الجمعة القادم من فضلك؟",
        "क्या मैं अपनी डिलीवरी अगले शुक्रवार तक टाल सकता हूँ?",
        "ขอเลื่อนวันจัดส่งเป็นวันศุกร์หน้าได้ไหมครับ",
        "Μπορώ να αλλάξω την παράδοση για την επόμενη Παρασκευή;",
        "Tôi có thể dời ngày giao hàng sang thứ Sáu tuần sau được không?",
    ],
    "latin letters": [
        "Kunt u mijn bestelling naar volgende week vrijdag verplaatsen? Ik ben dan pas weer thuis.",
        "Saya ingin mengubah jadwal pengiriman pesanan saya menjadi hari Jumat minggu depan.",
        "Vorrei spostare la consegna del mio ordine alla settimana prossima, se possibile.",
        "Ningependa kubadilisha tarehe ya kuletewa mzigo wangu hadi Ijumaa ya wiki ijayo.",
        "Hoffwn newid dyddiad dosbarthu fy archeb i ddydd Gwener nesaf, os yn bosibl.",
    ],
    "identifiers": [
        _random.randbytes(128).hex(),
        base64.b64encode(_random.randbytes(300)).decode(),
        "\n".join(str(uuid.UUID(bytes=_random.randbytes(16))) for _ in range(5)),
    ],
    "numbers": [
        str(_random.getrandbits(600)),
        ", ".join(f"{_random.uniform(-999, 999):.2f}" for _ in range(40)),
    ],
    "whitespace": [f"a{gap * 300}b" for gap in (" ", "\n", "\t", "\r\n", " \n")],
}


@pytest.mark.parametrize("tokenizer", [XLM_ROBERTA, MULTILINGUAL_BERT])
@pytest.mark.parametrize("kind", TEXTS)
def test_no_message_is_under_a_multilingual_tokenizer(kind, tokenizer):
    count = real_counter(tokenizer)
    assert [text for text in TEXTS[kind] if text_tokens(text) < count(text)] == []


@pytest.mark.parametrize("kind", [kind for kind in TEXTS if kind != "korean"])
def test_no_history_is_under_a_small_byte_level_tokenizer(kind):
    count = real_counter(SMOLLM2)
    assert sum(map(text_tokens, TEXTS[kind])) >= sum(map(count, TEXTS[kind]))


def test_korean_is_close_even_to_a_tokenizer_that_lacks_it():
    text = " ".join(SAMPLES["korean"])
    assert 0.75 <= text_tokens(text) / real_counter(SMOLLM2)(text) <= 1


def test_english_has_headroom_but_wastes_little():
    text = " ".join(SAMPLES["english"])
    assert 1.2 <= text_tokens(text) / real_counter(GPT2)(text) <= 1.4


def test_only_the_empty_string_is_free():
    assert text_tokens("") == 0
    assert all(text_tokens(text) > 0 for text in (" ", "\0", "e", "\ud800", "\U0010ffff"))


@pytest.mark.parametrize("unit", ["word ", "a1", "aZ", "가", "😀", "\udc80", "\n"])
def test_long_text_grows_in_proportion(unit):
    per_16 = text_tokens(unit * 32) - text_tokens(unit * 16)
    assert text_tokens(unit * 160_016) == text_tokens(unit * 16) + 10_000 * per_16


@settings(derandomize=True, database=None, deadline=None)
@given(st.text(st.characters(exclude_categories=())), st.text())
def test_a_new_line_never_lowers_the_estimate_unless_it_shows_english(text, more):
    assume(_ENGLISH.isdisjoint(more.encode().lower().split()))
    assert text_tokens(f"{text}\n{more}") >= text_tokens(text)
