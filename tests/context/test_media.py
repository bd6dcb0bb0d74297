import io
import random
import struct
import tracemalloc
import wave
import zipfile
import zlib

import pytest
from PIL import Image

from tests.histories import png
from tests.samples import SAMPLES
from threadkeep._context.tokens import media
from threadkeep._context.tokens.estimate import text_tokens
from threadkeep._context.tokens.media import media_tokens

UNKNOWN = {
    "image": media.UNKNOWN_IMAGE_TOKENS,
    "document": media.UNKNOWN_DOCUMENT_TOKENS,
    "audio": media.UNKNOWN_AUDIO_TOKENS,
    "video": media.UNKNOWN_VIDEO_TOKENS,
}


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


@pytest.mark.parametrize("kind", UNKNOWN)
def test_a_reference_takes_the_constant(kind):
    assert media_tokens(kind, None, None) == UNKNOWN[kind]


@pytest.mark.parametrize("image", IMAGES)
def test_a_cut_header_takes_the_constant(image):
    assert media_tokens("image", None, image(64, 64)[:9]) == UNKNOWN["image"]


def test_a_header_is_not_followed_without_end():
    photo = jpeg(200, 200)
    assert media_tokens("image", None, photo[:2] + b"\xff" * 100 + photo[2:]) == 255
    assert media_tokens("image", None, photo[:2] + b"\xff" * 10**6 + photo[2:]) == UNKNOWN["image"]


def test_pdf_pages_are_counted_in_and_out_of_object_streams():
    document = pdf(2, packed_pages(3), b"damaged", packed_pages(4))
    assert media_tokens("document", None, document) == 9 * media.PAGE_TOKENS


def test_a_pdf_without_readable_pages_takes_the_constant():
    assert media_tokens("document", "application/pdf", pdf(0, b"encrypted")) == UNKNOWN["document"]


def test_a_stream_that_inflates_hugely_is_not_held_in_memory():
    packer = zlib.compressobj(1)
    stream = b"".join(packer.compress(bytes(2**20)) for _ in range(150)) + packer.flush()
    tracemalloc.start()
    try:
        assert media_tokens("document", None, pdf(1, stream)) == media.PAGE_TOKENS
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
