import base64
import io
import random
import struct
import tracemalloc
import wave
import zipfile
import zlib

import pytest
from PIL import Image

import threadkeep as tk
from tests.histories import png
from tests.samples import SAMPLES
from threadkeep._context.tokens import media
from threadkeep._context.tokens.estimate import text_tokens
from threadkeep._context.tokens.pdf import measure_pdf
from threadkeep._models.profile import token_rules
from threadkeep.testing import ScriptedModel


def media_tokens(kind, mime, data, model=None, format="anthropic"):
    return media.media_tokens(kind, mime, data, token_rules(format, model))


UNKNOWN = {kind: media_tokens(kind, None, None) for kind in ("image", "document", "audio", "video")}


def saved(kind, width, height, mode="L", **options):
    file = io.BytesIO()
    Image.new(mode, (width, height)).save(file, kind, **options)
    return file.getvalue()


def gif(width, height):
    return saved("GIF", width, height)


def jpeg(width, height):
    """With a thumbnail, which has a frame header of its own."""
    return saved("JPEG", width, height, progressive=True, comment=saved("JPEG", 16, 16))


def lossy_webp(width, height):
    return saved("WEBP", width, height, method=0)


def lossless_webp(width, height):
    return saved("WEBP", width, height, method=0, lossless=True)


def extended_webp(width, height):
    return saved("WEBP", width, height, "RGBA", method=0)


def pdf(plain_pages, *object_streams):
    body = b"%PDF-1.7\n<< /Type /Pages >>\n" + b"<< /Type /Page >>\n" * plain_pages
    for stream in object_streams:
        body += b"<< /Type /ObjStm /Filter /FlateDecode >>\nstream\r\n" + stream + b"\nendstream\n"
    return body


def packed_pages(count):
    return zlib.compress(b"<</Type/Page/Parent 2 0 R>>" * count)


def docx(text):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p>")
        archive.writestr("word/styles.xml", "<w:style/>" * 30_000)
    return file.getvalue()


def wav(seconds):
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, 16_000, 0, "NONE", ""))
        sound.writeframes(bytes(32_000 * seconds))
    return file.getvalue()


def mp4(seconds, version=0):
    size, layout = (120, ">I4sB19xIQ") if version else (108, ">I4sB11xII")
    return b"\0\0\0\x08ftyp" + struct.pack(layout, size, b"mvhd", version, 600, 600 * seconds)


IMAGES = [png, gif, jpeg, lossy_webp, lossless_webp, extended_webp]


@pytest.mark.parametrize("image", IMAGES)
@pytest.mark.parametrize(
    ("width", "height", "tokens"),
    [
        pytest.param(200, 200, 255, id="one OpenAI tile"),
        pytest.param(1024, 1024, 2520, id="a small OpenAI model's patches"),
        pytest.param(2000, 1500, 3888, id="Claude's patches"),
        pytest.param(2576, 1600, 4784, id="Claude's cap"),
        pytest.param(3840, 2160, 8160, id="OpenAI's original detail"),
    ],
)
def test_an_image_takes_the_highest_formula_whatever_its_label(image, width, height, tokens):
    assert media_tokens("image", "image/png", image(width, height)) == tokens


def test_absurd_image_sizes_are_not_believed():
    assert media_tokens("image", None, png(0, 50)) == UNKNOWN["image"]
    assert media_tokens("image", None, png(2**32 - 1, 2**32 - 1)) == 65_536


@pytest.mark.parametrize(
    ("model", "tokens"),
    [("gpt-4o", 765), ("gpt-4.1-mini", 1659), ("o3", 675), ("claude-haiku-4-5", 1369)],
)
def test_an_image_follows_the_formula_of_a_known_model(model, tokens):
    assert media_tokens("image", None, png(1024, 1024), model) == tokens


@pytest.mark.parametrize("image", IMAGES)
def test_a_cut_header_takes_the_constant(image):
    assert media_tokens("image", None, image(64, 64)[:9]) == UNKNOWN["image"]


def test_a_header_is_not_followed_without_end():
    photo = jpeg(200, 200)
    assert media_tokens("image", None, photo[:2] + b"\xff" * 100 + photo[2:]) == 255
    assert media_tokens("image", None, photo[:2] + b"\xff" * 10**6 + photo[2:]) == UNKNOWN["image"]


def test_pdf_pages_are_counted_in_and_out_of_object_streams():
    document = pdf(2, packed_pages(3), b"damaged", packed_pages(4))
    assert measure_pdf(document).pages == 9


LINE = "The tenant shall keep the premises in good repair and return them at the end of the term. "
PAGE = b"(%s) Tj\n" % LINE.encode() * 30


def text_pdf(pages, shown=PAGE, encode=zlib.compress, filters=b""):
    stream = b"1 0 obj << /Filter [%s /FlateDecode] >>\nstream\n%s\nendstream\n"
    return pdf(pages) + stream % (filters, encode(b"BT /F1 11 Tf\n" + shown + b"ET")) * pages


def in_glyphs(text):
    return b"<%s> Tj\n" % text.encode("utf-16-be").hex().encode()


def test_a_blank_page_takes_only_what_the_model_makes_of_a_page():
    assert media_tokens("document", None, pdf(14), "gpt-4o", "openai-responses") < 100
    assert media_tokens("document", None, pdf(14), "claude-sonnet-4-5") == 14 * 1600


def test_a_scanned_page_counts_as_a_picture():
    scan = pdf(2) + b"<< /Subtype /Image >>" * 2
    assert media_tokens("document", None, scan, "gpt-4o", "openai-responses") > 2 * 700


@pytest.mark.parametrize(
    "document",
    [
        text_pdf(10),
        text_pdf(10, in_glyphs(LINE) * 30),
        text_pdf(10, b"[(%s)] TJ\n" % LINE.encode().replace(b" ", b")-333(") * 30),
        text_pdf(
            10,
            encode=lambda data: base64.a85encode(zlib.compress(data)) + b"~>",
            filters=b"/ASCII85Decode",
        ),
        text_pdf(10, encode=lambda data: b"encrypted"),
    ],
    ids=["plain", "a font's own codes", "gaps for spaces", "ASCII85", "encrypted"],
)
def test_a_pdf_counts_by_its_text(document):
    real = 10 * 30 * 19  # in o200k_base
    assert 0.9 <= media_tokens("document", None, document, "gpt-4o") / real <= 1.6


def test_a_chinese_pdf_takes_about_a_token_a_glyph():
    text = "".join(map(chr, range(0x4E00, 0x4E00 + 1000)))
    assert 700 <= media_tokens("document", None, text_pdf(1, in_glyphs(text)), "gpt-4o") <= 1300


@pytest.mark.parametrize("unit", [b"(", b"\\(", b"()", b"<0", b"(\\1)", b"(a\\\\"])
def test_a_hostile_page_cannot_claim_more_than_a_page_holds(unit):
    assert measure_pdf(text_pdf(3, unit * 10**6)).letters <= 3 * 20_000


@pytest.mark.parametrize(
    ("format", "model"),
    [
        ("openai-chat", "gpt-4o"),
        ("openai-responses", "gpt-5"),
        ("openai-chat", None),
        ("anthropic", "claude-opus-5"),
        ("gemini", "gemini-3-flash-preview"),
        ("converse", "us.amazon.nova-2-lite-v1:0"),
        ("anthropic", "claude-sonnet-4-5"),
        ("converse", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"),
    ],
)
def test_forty_pages_of_text_are_sent_and_stay_for_the_next_turn(format, model):
    with tk.open(":memory:") as store:
        chat = store.session("lease")
        chat.append(attaching(text_pdf(40, PAGE + PAGE[: len(PAGE) // 3])))
        first = chat.context(format, model=model)
        chat.append({"role": "assistant", "content": "A lease."})
        chat.append({"role": "user", "content": "Who repairs?"})
        assert chat.context(format, model=model).tokens > first.tokens > 20_000


def attaching(document):
    data = base64.b64encode(document).decode()
    source = {"type": "base64", "media_type": "application/pdf", "data": data}
    file = {"type": "document", "source": source, "title": "lease.pdf"}
    return {"role": "user", "content": [file, {"type": "text", "text": "Sum it up."}]}


def test_a_given_budget_does_not_grow_and_the_model_is_told_of_a_file_that_went(session):
    options = {"model": "gpt-4o", "policy": tk.Policy(budget=10_000)}
    session.append(attaching(text_pdf(40)))
    with pytest.raises(tk.BudgetError):
        session.context("openai-chat", **options)
    session.append({"role": "user", "content": "Who repairs?"})
    assert "not shown: lease.pdf" in str(session.context("openai-chat", **options).request)


def test_an_agent_sends_a_long_document(session):
    model = ScriptedModel(["A lease."], name="anthropic:claude-opus-5")
    assert tk.Agent(model).run(session, attaching(text_pdf(50))).text == "A lease."


def test_a_pdf_without_readable_pages_takes_the_constant():
    assert media_tokens("document", "application/pdf", pdf(0, b"encrypted")) == UNKNOWN["document"]


def test_a_stream_that_inflates_hugely_is_not_held_in_memory():
    packer = zlib.compressobj(1)
    stream = b"".join(packer.compress(bytes(2**20)) for _ in range(150)) + packer.flush()
    tracemalloc.start()
    try:
        assert measure_pdf(pdf(1, stream)).pages == 1
        assert tracemalloc.get_traced_memory()[1] < 100 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_text_document_counts_as_its_text(encoding):
    text = "\n".join(SAMPLES["korean"])
    assert media_tokens("document", "text/csv", text.encode(encoding)) == text_tokens(text)


def test_a_legacy_encoding_takes_a_token_a_byte():
    data = SAMPLES["korean"][0].encode("cp949")
    assert media_tokens("document", "text/plain", data) == len(data)


def test_an_office_file_counts_by_its_unpacked_text():
    text = " ".join(SAMPLES["english"]) * 50
    assert 1.9 <= media_tokens("document", None, docx(text)) / text_tokens(text) <= 2.1


def test_recordings_count_by_their_stated_length():
    assert 10 * 32 <= media_tokens("audio", "audio/wav", wav(10)) <= 11 * 32
    assert media_tokens("video", "video/mp4", mp4(20)) == 20 * 300
    assert media_tokens("video", "video/mp4", mp4(20, version=1)) == 20 * 300


def test_recordings_of_unstated_length_count_by_size():
    assert media_tokens("audio", "audio/mpeg", bytes(40_000)) == 10 * 32
    assert media_tokens("video", "video/mp4", mp4(0).ljust(320_000)) == 10 * 300


@pytest.mark.parametrize("kind", UNKNOWN)
def test_damaged_files_still_get_an_estimate(kind):
    chance = random.Random(0)
    files = [image(64, 48) for image in IMAGES]
    for file in [*files, pdf(1, packed_pages(2)), docx("text"), wav(0), mp4(5), mp4(5, version=1)]:
        for length in range(len(file) + 1):
            damaged = bytearray(file)
            damaged[chance.randrange(len(file))] = chance.choice([0, 255, chance.randrange(256)])
            assert media_tokens(kind, None, file[:length]) > 0
            assert media_tokens(kind, None, bytes(damaged)) > 0
