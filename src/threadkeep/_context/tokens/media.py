"""Token estimates for images, documents, audio and video, by a model's rules.

Where a size cannot be read it takes a generous typical case, which a long document or recording
exceeds.
"""

import codecs
import io
import math
import re
import struct
import zlib
from collections.abc import Callable
from typing import Any

from threadkeep._context.tokens.estimate import estimate_for
from threadkeep._context.tokens.pdf import Pdf, measure_pdf
from threadkeep._providers.parts import MediaKind, from_base64, image_type
from threadkeep._providers.tokens import TokenRules

# Providers refuse or scale down anything larger, so a corrupt header cannot claim millions.
_MAX_IMAGE_SIDE = 8192

# What is assumed of a file that is named by URL or id, or cannot be read.
_TYPICAL_IMAGE = (1600, 1200)
_TYPICAL_DOCUMENT = Pdf(pages=3, pictures=1, letters=7_500)
_TYPICAL_SECONDS = {"audio": 120, "video": 60}

# Stands in for the text of a PDF whose glyphs can be counted but not read.
_LETTERS = "The figures for March 2024, shown in Table 3, were revised after an external review. "
_SYLLABLES = "年度报告연간보고"

# Without a stated length, low bit rates give the longest likely one: 32 and 256 kbit/s.
_AUDIO_BYTES_PER_SECOND = 4_000
_VIDEO_BYTES_PER_SECOND = 32_000

# Bounds on the work that one file can cause.
_MAX_PARTS = 10_000
_MAX_INFLATED_BYTES = 32 * 2**20

_DATA_URL = re.compile(r"data:(image|audio|video|application)/[\w.+;=-]{1,150};base64,")
_BASE64 = re.compile(r"[A-Za-z0-9+/]++=*")
_XML_TAGS = re.compile(rb"(?:<[^<>]*+>\s*+)++")


def media_tokens(kind: MediaKind, mime: str | None, data: bytes | None, rules: TokenRules) -> int:
    """Estimate the tokens of one attachment; `data` is None for a URL or a file id.

    The bytes decide the format, as declared types are often wrong. Malformed bytes never raise.
    """
    if kind == "image":
        size = image_size(data) if data else None
        width, height = size if size and all(size) else _TYPICAL_IMAGE
        return rules.image(min(width, _MAX_IMAGE_SIDE), min(height, _MAX_IMAGE_SIDE))
    if kind == "document":
        tokens = _document_tokens(mime or "", data, rules) if data else None
        return _pdf_tokens(_TYPICAL_DOCUMENT, rules) if tokens is None else max(tokens, 1)
    is_audio = kind == "audio"
    seconds = (_audio_seconds if is_audio else _video_seconds)(data) if data else None
    rate = rules.audio_second if is_audio else rules.video_second
    return (seconds or _TYPICAL_SECONDS[kind]) * rate


def embedded_tokens(value: str | bytes, rules: TokenRules) -> int | None:
    """For a data URL, or an image or PDF in base64, such as a screenshot. None for other text."""
    if isinstance(value, str) and (url := _DATA_URL.match(value)):
        kind: Any = "document" if url[1] == "application" else url[1]
        return media_tokens(kind, url[0], from_base64(value[url.end() :]), rules)
    data = value if isinstance(value, bytes) else _BASE64.fullmatch(value) and from_base64(value)
    if data and image_size(data):
        return media_tokens("image", None, data, rules)
    is_pdf = data and data.startswith(b"%PDF-")
    return media_tokens("document", None, data, rules) if data and is_pdf else None


def image_size(data: bytes) -> tuple[int, int] | None:
    """The width and height in an image's header. No pixel is decoded."""
    mime = image_type(data)
    # These two have it at a fixed place. Pillow would go on to inflate chunks and allocate frames.
    if mime == "image/png" and data[12:16] == b"IHDR" and len(data) >= 24:
        return struct.unpack_from(">II", data, 16)
    if mime == "image/gif" and len(data) >= 10:
        return struct.unpack_from("<HH", data, 6)
    if mime not in ("image/jpeg", "image/webp"):
        return None
    from PIL.JpegImagePlugin import JpegImageFile
    from PIL.WebPImagePlugin import WebPImageFile

    try:
        # Not Image.open(), which refuses a large photograph as a decompression bomb.
        return (JpegImageFile if mime == "image/jpeg" else WebPImageFile)(_ShortHeader(data)).size
    except Exception:  # noqa: BLE001 (Pillow's errors for a damaged file share no base)
        return None


class _ShortHeader(io.BytesIO):
    """A file that ends after so many reads, since Pillow would follow a header of any length."""

    _reads = 0

    def read(self, size: int | None = -1, /) -> bytes:
        self._reads += 1
        return super().read(size) if self._reads <= _MAX_PARTS else b""


def _document_tokens(mime: str, data: bytes, rules: TokenRules) -> int | None:
    """None if the file cannot be read."""
    text_tokens = estimate_for(rules.tokenizer).tokens
    if data.startswith(b"PK\x03\x04"):
        return _office_tokens(data, text_tokens) or None
    # Readers allow junk before a PDF's header, but a text may also just mention one.
    if data.startswith(b"%PDF-") or "pdf" in mime.lower():
        pdf = measure_pdf(data)
        return _pdf_tokens(pdf, rules) if pdf.pages else None
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return text_tokens(data.decode("utf-16" if is_utf16 else "utf-8"))
    except UnicodeDecodeError:
        # A legacy encoding, or an old Word or Excel file: text rarely exceeds a token a byte.
        return len(data)


def _pdf_tokens(pdf: Pdf, rules: TokenRules) -> int:
    def like(sample: str, glyphs: int) -> int:
        sample *= 1 + 1000 // len(sample)
        return estimate_for(rules.tokenizer).tokens(sample) * glyphs // len(sample)

    text = like(pdf.text or _LETTERS, pdf.letters) + like(_SYLLABLES, pdf.syllables)
    # A page with a logo beside its text is read as text: only a page with little else is a picture.
    pictured = min(pdf.pictures, max(pdf.pages - (pdf.letters + pdf.syllables) // 1000, 0))
    pages = pictured * rules.picture_page + (pdf.pages - pictured) * max(rules.page, rules.part)
    return rules.file + pages + (text if rules.counts_page_text else 0)


def _office_tokens(data: bytes, text_tokens: Callable[[str], int]) -> int:
    """Estimate the text in a Word, Excel or PowerPoint file; 0 if none can be read."""
    import zipfile

    tokens = 0
    room = _MAX_INFLATED_BYTES
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for member in archive.infolist()[:_MAX_PARTS]:
                # Office uses no other compression, and zipfile cannot bound the others' output.
                is_bounded = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
                if is_bounded and member.filename.endswith(".xml"):
                    with archive.open(member) as file:
                        while room > 0 and (xml := file.read(2**16)):
                            room -= len(xml)
                            text = _XML_TAGS.sub(b" ", xml).decode(errors="replace")
                            tokens += text_tokens(text)
    except (zipfile.BadZipFile, zlib.error, EOFError, OverflowError, RuntimeError, ValueError):
        return 0
    # Doubled for table markup, and for the strings that a spreadsheet stores only once.
    return 2 * tokens


def _audio_seconds(data: bytes) -> int:
    is_wav = data.startswith(b"RIFF") and data[8:16] == b"WAVEfmt "
    stated_rate = int.from_bytes(data[28:32], "little") if is_wav else 0
    return math.ceil(len(data) / (stated_rate or _AUDIO_BYTES_PER_SECOND))


def _video_seconds(data: bytes) -> int:
    # MP4, MOV and 3GP state their length in a movie header, whose box size gives its version.
    for box, layout in ((b"\0\0\0\x6cmvhd\0", ">11xII"), (b"\0\0\0\x78mvhd\1", ">19xIQ")):
        start = data.find(box) + len(box)
        if start >= len(box) and start + struct.calcsize(layout) <= len(data):
            ticks_per_second, ticks = struct.unpack_from(layout, data, start)
            # Fragmented files state zero or all ones.
            if 0 < ticks < 2**32 - 1 and ticks_per_second:
                return math.ceil(float(ticks) / float(ticks_per_second))
    return math.ceil(len(data) / _VIDEO_BYTES_PER_SECOND)
