"""The providers' limits on the size and number of a request's images and files."""

import base64
import binascii
import io
import re
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from . import claude
from .common import LIST, Json, mapping, string

_MB = 2**20
_DATA_URL = re.compile(r"data:[^,]{0,200};base64,")
_PAGE = re.compile(rb"/Type\s{0,32}/Page(?![A-Za-z])")
# A call's arguments are the model's data, whatever they look like.
_DATA_KEYS = ("input", "args", "arguments", "json", "response")


@dataclass(frozen=True)
class _File:
    place: str
    is_image: bool
    data: bytes  # empty for a URL or an id

    @property
    def encoded(self) -> int:
        return (len(self.data) + 2) // 3 * 4


def check(format: str, request: Json, model: str | None) -> Iterator[str]:
    key = next((key for key in ("messages", "input", "contents") if key in request), "")
    if not (files := list(_files(key, request.get(key)))):
        return
    images = [file for file in files if file.is_image]
    is_claude = (
        claude.release(model) is not None
        or format == "anthropic"
        or (format == "converse" and not model)
    )
    on_bedrock = format == "converse" or "anthropic.claude" in (model or "")
    most_images, image_bytes, all_bytes = {
        "anthropic": (100, 5 * _MB, 32 * _MB),
        "converse": (100, 5 * _MB, 20 * _MB),
        "gemini": (3600, 20 * _MB, 20 * _MB),
    }.get(format, (500, 20 * _MB * 4 // 3, 50 * _MB))
    if is_claude:
        most_images, image_bytes = 100, 5 * _MB
    if on_bedrock:
        all_bytes = 20 * _MB
    if len(images) > most_images:
        yield f"{key}: too much media: {len(images)} images > {most_images}"
    if sum(file.encoded for file in files) > all_bytes:
        yield f"{key}: the images and files exceed the maximum size of {all_bytes // _MB} MB"
    side = 2000 if is_claude and len(images) > 20 else 8000 if is_claude or on_bedrock else None
    for image in images:
        if image.encoded > image_bytes:
            yield f"{image.place}: image exceeds {image_bytes // _MB} MB as base64"
        if side and _longest_side(image.data) > side:
            yield f"{image.place}: image exceeds {side} pixels, as one of {len(images)}"
    documents = [file for file in files if not file.is_image]
    if is_claude:
        family, version = claude.release(model) or ("", (5, 0))
        most = 600 if version >= (4, 6) and family != "haiku" else 100
        pages = sum(len(_PAGE.findall(file.data)) for file in documents)
        if pages and pages + len(images) > most:
            yield f"{key}: too much media: {pages} document pages + {len(images)} images > {most}"
    if format == "converse":
        if len(documents) > 5:
            yield f"{key}: at most 5 documents are allowed in a request"
        for file in documents:
            if len(file.data) > 4.5 * _MB:
                yield f"{file.place}: the maximum document size is 4.5 MB"


def _files(place: str, value: object, depth: int = 0) -> Iterator[_File]:
    """The images and documents at any depth, in whichever format."""
    if depth > 10:
        return
    if isinstance(value, LIST):
        for index, one in enumerate(value):
            yield from _files(f"{place}[{index}]", one, depth + 1)
    elif isinstance(value, Mapping):
        if found := _file_in(value):
            yield _File(place, found[0], _decoded(found[1]))
        elif not string(value.get("type")).endswith("_tool_result"):  # the provider's own
            for key, one in value.items():
                if key not in _DATA_KEYS and not isinstance(one, str):
                    yield from _files(f"{place}.{key}", one, depth + 1)


def _file_in(block: Json) -> tuple[bool, object] | None:
    """Whether a block is an image rather than a document, and its data. None if it is neither."""
    kind = block.get("type")
    if kind in ("image", "document"):
        source = mapping(block.get("source"))
        return kind == "image", source.get("data") if source.get("type") == "base64" else None
    if kind in ("image_url", "input_image"):
        url = block.get("image_url")
        url = string(mapping(url).get("url") or url)
        return True, url if _DATA_URL.match(url) else None
    if kind in ("file", "input_file"):
        return False, (mapping(block.get("file")) or block).get("file_data")
    for key in ("image", "document"):
        if key in block:
            return key == "image", mapping(mapping(block[key]).get("source")).get("bytes")
    if inline := mapping(block.get("inline_data") or block.get("inlineData")):
        mime = string(inline.get("mime_type") or inline.get("mimeType"))
        return mime.startswith("image/"), inline.get("data")
    return None


def _decoded(data: object) -> bytes:
    if not isinstance(data, str):
        return data if isinstance(data, bytes) else b""
    try:
        return base64.b64decode(_DATA_URL.sub("", data, count=1) + "==", altchars="-_")
    except (binascii.Error, ValueError):
        return b""


def _longest_side(data: bytes) -> int:
    """By the image's header, or 0 if that cannot be read."""
    from PIL.JpegImagePlugin import JpegImageFile
    from PIL.WebPImagePlugin import WebPImageFile

    try:
        if data.startswith(b"GIF8") or (data.startswith(b"\x89PNG") and data[12:16] == b"IHDR"):
            layout, at = ("<HH", 6) if data.startswith(b"GIF8") else (">II", 16)
            return int(max(struct.unpack_from(layout, data, at)))
        reader = WebPImageFile if data.startswith(b"RIFF") else JpegImageFile
        return max(reader(io.BytesIO(data)).size)
    except Exception:  # noqa: BLE001 (Pillow's errors for a damaged file share no base)
        return 0
