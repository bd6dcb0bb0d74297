"""Measures a PDF: its pages, its pictures and the amount of its text.

It scans the bytes and follows no reference. A full parser such as pypdf can be kept busy for
seconds by a hostile file of a few kilobytes, while the work here is bounded for any file.
"""

import base64
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

_MOST_STREAMS = 10_000
_MOST_INFLATED = 32 * 2**20
_MOST_SCANNED = 2**20  # of the pages' content. The rest is taken to be as dense in text.
_MOST_ASCII85 = 2**19  # its decoder is slow
_SAMPLE = 2**16  # scanned of any one stream
_MOST_GLYPHS_A_PAGE = 20_000
_TYPICAL_GLYPHS_A_PAGE = 2_500  # where the content cannot be read, as when it is encrypted
_LARGEST_ALPHABET = 250  # a text in more glyphs than this is taken for Chinese, Japanese or Korean

_PAGE = re.compile(rb"/Type\s{0,32}/Page(?![A-Za-z])")
_PICTURE = re.compile(rb"/Subtype\s{0,32}/Image\b")
_STREAM = re.compile(rb"stream\r?\n")
_NOT_CONTENT = re.compile(
    rb"/(?:Length[123]|Type1C|CIDFontType0C|OpenType|Image|XRef|Metadata|EmbeddedFile|N)\b"
)
_STRING = re.compile(rb"\(((?:[^()\\]|\\.)*+)\)|<([0-9A-Fa-f\s]++)>|(?<=[)>]) ?-[2-9]\d\d", re.S)
_ESCAPE = re.compile(rb"\\(?:([0-3]?[0-7]{1,2})|(.))", re.S)
_LEGIBLE = bytes(range(32, 127))


@dataclass
class Pdf:
    """What a PDF holds. Text in a font's own codes cannot be read, but its glyphs are counted."""

    pages: int = 0  # superseded ones too; 0 if none can be found
    pictures: int = 0
    text: str = ""  # a sample of the text that is legible
    letters: int = 0  # the glyphs of an alphabet
    syllables: int = 0  # those of a script with thousands


def measure_pdf(data: bytes) -> Pdf:
    pdf = Pdf(_count(_PAGE, data), _count(_PICTURE, data))
    narrow, wide = bytearray(), bytearray()
    total = scanned = unread = 0
    for is_objects, stream in _streams(data):
        if stream is None:
            unread += not is_objects
        elif is_objects:
            pdf.pages += _count(_PAGE, stream)
        elif (start := stream.find(b"BT")) >= 0 and b"begincmap" not in stream[:1024]:
            total += len(stream) - start
            sample = stream[start : start + min(_SAMPLE, _MOST_SCANNED - scanned)]
            scanned += len(sample)
            _collect_strings(sample, narrow, wide)
    share = total / max(scanned, 1)
    codes = set(memoryview(wide).cast("H"))
    letters, syllables = len(narrow), 0
    if len(codes) > _LARGEST_ALPHABET:
        syllables = len(wide) // 2
    else:
        letters += len(wide) // 2
    most = pdf.pages * _MOST_GLYPHS_A_PAGE
    pdf.letters = min(int(letters * share), most) + min(unread, pdf.pages) * _TYPICAL_GLYPHS_A_PAGE
    pdf.syllables = min(int(syllables * share), most)
    if narrow.count(b" ") * 20 > len(narrow) > 20 * len(narrow.translate(None, _LEGIBLE)):
        pdf.text = narrow[:_SAMPLE].decode("latin-1")
    return pdf


def _count(pattern: re.Pattern[bytes], data: bytes) -> int:
    return sum(1 for _ in pattern.finditer(data))


def _collect_strings(content: bytes, narrow: bytearray, wide: bytearray) -> None:
    """Add the strings that the content shows, by whether a glyph takes one byte or two."""
    # An escaped bracket opens no string, and each would start a search to the end.
    for literal, digits in _STRING.findall(content.replace(b"\\\\", b"/").replace(b"\\(", b"[")):
        if digits:
            digits = b"".join(digits.split())
            codes = bytes.fromhex(digits[: len(digits) // 2 * 2].decode())
        else:
            codes = _ESCAPE.sub(_unescaped, literal) or b" "  # or a gap as wide as a space
        is_legible = not codes.translate(None, _LEGIBLE)
        is_wide = len(codes) % 2 == 0 and (b"\0" in codes or (digits and not is_legible))
        (wide if is_wide else narrow).extend(codes)


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return escape[2] or bytes([int(escape[1], 8)])


def _streams(data: bytes) -> Iterator[tuple[bool, bytes | None]]:
    """Whether each stream holds objects or content, and its bytes if they can be decoded."""
    room, slow_room, position = _MOST_INFLATED, _MOST_ASCII85, 0
    for _ in range(_MOST_STREAMS):
        start = _STREAM.search(data, position)
        if not start or (end := data.find(b"endstream", start.end())) < 0:
            return
        header = data[max(position, start.start() - 2048) : start.start()].rpartition(b" obj")[2]
        stream, position = data[start.end() : end], end + len(b"endstream")
        is_objects = b"/ObjStm" in header
        if not is_objects and _NOT_CONTENT.search(header):
            continue
        decoded: bytes | None = None
        try:
            if b"/ASCII85Decode" in header and (slow_room := slow_room - len(stream)) > 0:
                stream = base64.a85decode(stream.strip().removesuffix(b"~>"))
            if b"/FlateDecode" in header and room > 0:
                decoded = zlib.decompressobj().decompress(stream, room)
                room -= len(decoded)
            elif b"/Filter" not in header:
                decoded = stream
        except (zlib.error, ValueError):
            # Deflate expands at most 1,032 times, and a failed attempt may have done all of that.
            room -= 1032 * len(stream)
        yield is_objects, decoded
