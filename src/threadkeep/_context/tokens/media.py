"""Safe-side token estimates for images, documents, audio and video.

The estimate is the same for every provider, so it takes the highest of their formulas. Where size
cannot be read it takes a generous typical case, which a long document or recording exceeds.
"""

import codecs
import io
import math
import re
import struct
import zlib
from collections.abc import Iterator
from typing import Any, Literal

from threadkeep._context.tokens.estimate import text_tokens
from threadkeep._providers.parts import from_base64, image_type

# Claude counts 28-pixel patches, and scales an image down to at most this many.
_CLAUDE_MAX_PATCHES = 4784
# OpenAI counts 32-pixel patches. Its small models cap them and apply a multiplier of up to 2.46;
# at original detail its newest take them all.
_OPENAI_SMALL_MAX_PATCHES = 1536
_OPENAI_SMALL_MULTIPLIER = 2.46
# Providers refuse or scale down anything larger, so a corrupt header cannot claim millions.
_MAX_IMAGE_SIDE = 8192

# Claude reads a page both as text, 1,500 to 3,000 tokens, and as an image of about 1,600.
PAGE_TOKENS = 4600
UNKNOWN_IMAGE_TOKENS = _CLAUDE_MAX_PATCHES
UNKNOWN_DOCUMENT_TOKENS = 3 * PAGE_TOKENS

# Audio takes about 10 tokens a second at OpenAI; the rest is headroom for other models.
_AUDIO_TOKENS_PER_SECOND = 32
# Amazon Nova samples one frame a second, at about 290 tokens each.
_VIDEO_TOKENS_PER_SECOND = 300
# Without a stated length, low bit rates give the longest likely one: 32 and 256 kbit/s.
_AUDIO_BYTES_PER_SECOND = 4_000
_VIDEO_BYTES_PER_SECOND = 32_000
UNKNOWN_AUDIO_TOKENS = 120 * _AUDIO_TOKENS_PER_SECOND
UNKNOWN_VIDEO_TOKENS = 60 * _VIDEO_TOKENS_PER_SECOND

# Bounds on the work that one file can cause.
_MAX_PARTS = 10_000
_MAX_INFLATED_BYTES = 32 * 2**20

_DATA_URL = re.compile(r"data:(image|audio|video|application)/[\w.+;=-]{1,150};base64,")
_BASE64 = re.compile(r"[A-Za-z0-9+/]++=*")
_PDF_PAGE = re.compile(rb"/Type\s{0,32}/Page(?![A-Za-z])")
_PDF_OBJECT_STREAM = re.compile(rb"/ObjStm\b")
_PDF_STREAM_START = re.compile(rb"stream\r?\n")
_XML_TAGS = re.compile(rb"(?:<[^<>]*+>\s*+)++")


def media_tokens(
    kind: Literal["image", "document", "audio", "video"], mime: str | None, data: bytes | None
) -> int:
    """Estimate the tokens of one attachment; `data` is None for a URL or a file id.

    The bytes decide the format, as declared types are often wrong. Malformed bytes never raise.
    """
    if kind == "image":
        size = _image_size(data) if data else None
        return _image_tokens(*size) if size and all(size) else UNKNOWN_IMAGE_TOKENS
    if kind == "document":
        return _document_tokens(mime or "", data) if data else UNKNOWN_DOCUMENT_TOKENS
    if kind == "audio":
        return _audio_seconds(data) * _AUDIO_TOKENS_PER_SECOND if data else UNKNOWN_AUDIO_TOKENS
    return _video_seconds(data) * _VIDEO_TOKENS_PER_SECOND if data else UNKNOWN_VIDEO_TOKENS


def embedded_tokens(value: str | bytes) -> int | None:
    """For a data URL, or an image or PDF in base64, such as a screenshot. None for other text."""
    if isinstance(value, str) and (url := _DATA_URL.match(value)):
        kind: Any = "document" if url[1] == "application" else url[1]
        return media_tokens(kind, url[0], from_base64(value[url.end() :]))
    data = value if isinstance(value, bytes) else _BASE64.fullmatch(value) and from_base64(value)
    if data and _image_size(data):
        return media_tokens("image", None, data)
    return media_tokens("document", None, data) if data and data.startswith(b"%PDF-") else None


def _image_tokens(width: int, height: int) -> int:
    width, height = min(width, _MAX_IMAGE_SIDE), min(height, _MAX_IMAGE_SIDE)
    patches = _squares(width, height, 32)
    # GPT-4o and its kin count 512-pixel tiles, after fitting the sides to 2048 and 768.
    scale = min(1, 2048 / max(width, height), 768 / min(width, height))
    return max(
        min(_squares(width, height, 28), _CLAUDE_MAX_PATCHES),
        patches,
        math.ceil(min(patches, _OPENAI_SMALL_MAX_PATCHES) * _OPENAI_SMALL_MULTIPLIER),
        85 + 170 * _squares(round(width * scale), round(height * scale), 512),
    )


def _squares(width: int, height: int, side: int) -> int:
    return math.ceil(width / side) * math.ceil(height / side)


def _image_size(data: bytes) -> tuple[int, int] | None:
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


def _document_tokens(mime: str, data: bytes) -> int:
    if data.startswith(b"PK\x03\x04"):
        return _office_tokens(data) or UNKNOWN_DOCUMENT_TOKENS
    # Readers allow junk before a PDF's header, but a text may also just mention one.
    if data.startswith(b"%PDF-") or "pdf" in mime.lower():
        return _pdf_pages(data) * PAGE_TOKENS or UNKNOWN_DOCUMENT_TOKENS
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return max(1, text_tokens(data.decode("utf-16" if is_utf16 else "utf-8")))
    except UnicodeDecodeError:
        # A legacy encoding, or an old Word or Excel file: text rarely exceeds a token a byte.
        return len(data)


def _pdf_pages(data: bytes) -> int:
    """Count page objects, superseded ones too; 0 if none can be read, as when encrypted."""
    # Not pypdf: a hostile file of 20 KB keeps it busy for seconds, even under tight limits.
    return sum(1 for part in _pdf_parts(data) for _ in _PDF_PAGE.finditer(part))


def _pdf_parts(data: bytes) -> Iterator[bytes]:
    """Yield the file, then each of its compressed object streams that inflates."""
    yield data
    room = _MAX_INFLATED_BYTES
    position = 0
    for _ in range(_MAX_PARTS):
        header = _PDF_OBJECT_STREAM.search(data, position)
        start = header and _PDF_STREAM_START.search(data, header.end())
        if not start or room <= 0 or (position := data.find(b"endstream", start.end())) < 0:
            return
        stream = data[start.end() : position]
        try:
            objects = zlib.decompressobj().decompress(stream, room)
        except zlib.error:
            # Deflate expands at most 1,032 times, and a failed attempt may have done all of that.
            room -= 1032 * len(stream)
            continue
        room -= len(objects)
        yield objects


def _office_tokens(data: bytes) -> int:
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
